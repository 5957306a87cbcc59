"""What other maps have earned over the served one, as CUSUMs of the log-likelihood ratio.

The rows of a chunk's ``likelihoods`` are the probabilities that these maps gave each outcome, or NaN where
a map was not yet there when the row was predicted. There are none while the served map has no rival.
"""

import math

from calib_core.arrays import Floats, Ints, Records
from calib_core.compiled import compiled_step
from calib_core.watch.blocks import BLOCK_ROWS, likelihood

# The base, the map that a registered one replaced, a fit on kept rows, and the map in force at the time.
BASE, PREVIOUS, CHALLENGER, AS_SERVED = range(4)
RIVALS = 3
# In nats. A right map falls this far behind in about one run in 160,000; less would change maps by chance.
CLEAR_LEAD = 12.0
# In nats. Lower, and a handful of wild rows decides nothing; higher, and a blunder counts in full.
LARGEST_GAIN_A_ROW = 4.0
# The mixture pays a fee for each row, worth an error on the logit this much beyond the tolerance. With
# less, a wandering model alarms sooner, and so does a sound one with long clusters.
WORTHWHILE_ERROR = 0.3
# The nats that it must lead by, for each unit of dispersion. More are needed on labels under an hour old,
# which may be the rest of one user's visit. Laxer values alarm sooner, on clusters too.
CLEAR_LEAD_A_CLUSTER, CLEAR_LEAD_A_BURST, BURST_SECONDS = 2.0, 20.0, 3600.0
# The base takes over only from a version that has had this long to follow a change. Less is hastier.
FEWEST_ROWS = 256


class Rival:
    """``over_current`` is the same run's lead over the map that was current when each row was judged.

    For the base, that and ``rows`` begin again with each version. ``lost`` sums the runs that ended behind.
    Each nat of those was one more chance of a lucky run, so a clear lead grows with their logarithm.
    """

    nats: float
    over_current: float
    lost: float
    rows: int
    is_clear: bool


class Lead:
    """The mixture's. While it ``is_clear``, the run is the evidence that it has ended.

    ``earned`` is the same without the fee, over the current map alone.
    """

    nats: float
    earned: float
    earned_rows: int
    is_clear: bool


@compiled_step
def gain_of(one: float, other: float, most: float) -> float:
    return 0.0 if one == other else min(max(math.log(one / other), -most), most)


@compiled_step
def score_rivals(
    rivals: Records,
    likelihoods: Floats,
    start: int,
    served: Floats,
    outcomes: Ints,
    weights: Floats,
    most: float,
    dispersion: float,
) -> None:
    for number in range(RIVALS if len(likelihoods) else 0):
        rival: Rival = rivals[number]
        for i in range(len(outcomes)):
            own = likelihoods[number, start + i]
            if weights[i] > 0 and own > 0:
                rival.rows += 1
                as_served, current = likelihoods[AS_SERVED, start + i], likelihood(served, i, outcomes[i])
                gain = gain_of(own, as_served, most)
                rival.nats += weights[i] * gain / dispersion
                gain = gain if as_served == current else gain_of(own, current, most)
                rival.over_current += weights[i] * gain / dispersion
        if number != PREVIOUS and not rival.nats > 0:  # probation counts from its start
            rival.lost -= rival.nats if rival.nats > -math.inf else 0.0
            rival.nats = rival.over_current = 0.0
        has_lead = rival.nats >= CLEAR_LEAD + math.log1p(rival.lost) and rival.over_current >= CLEAR_LEAD / 4
        rival.is_clear = has_lead and rival.rows >= FEWEST_ROWS


@compiled_step
def extend_lead(lead: Lead, gain: float, beyond_fee: float, enough: float) -> bool:
    """Add a block. True if the lead has become clear, or has ended."""
    lead.earned_rows = BLOCK_ROWS + (lead.earned_rows if lead.earned > 0 else 0)
    lead.earned = max(lead.earned + gain, 0.0)
    lead.nats = max(lead.nats + (-beyond_fee if lead.is_clear else beyond_fee), 0.0)
    if lead.nats < enough:
        return False
    lead.is_clear, lead.nats = not lead.is_clear, 0.0
    return True

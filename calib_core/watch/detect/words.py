"""An error, said in probabilities."""

import math
from datetime import UTC, datetime

import numpy as np

from calib_core.watch.detect.recent import BINS, EDGES, Recent

# A range of scores is named only if the error is this much clearer there than overall.
RANGE_MULTIPLE = 1.5
_LAST_SECOND = 253_402_300_799


def percents(one: float, other: float) -> tuple[str, str]:
    """With as many digits as it takes to tell them from each other, and from 0 and 1."""
    nearest = min((each for each in (one, other, 1 - one, 1 - other) if each > 0), default=1.0)
    finest = max(min(nearest / 5, abs(one - other) / 2 or 1.0), 1e-6)
    digits = max(math.ceil(-math.log10(100 * finest)), 0)
    return f"{one:.{digits}%}", f"{other:.{digits}%}"


def _shifted(probability: float, logit_error: float) -> float:
    odds = math.exp(min(logit_error, 30.0))
    return probability * odds / (1 - probability + probability * odds)


def shifted_percents(probability: float, low: float, high: float) -> tuple[str, str, str]:
    """A probability, and what two errors on the logit would make of it."""
    return percents(probability, probability)[0], *percents(
        _shifted(probability, low), _shifted(probability, high)
    )


def day(at: float) -> str:
    date = datetime.fromtimestamp(min(max(at, 0), _LAST_SECOND), UTC)
    return f"{date.day} {date:%B %Y}"


def of_recent_rows(recent: Recent, width: int) -> str:
    """What was served and what came true: overall, or in the range of scores where they differ most."""
    sums = np.pad(recent.in_order()["bins"].sum(axis=0, dtype=float).cumsum(axis=1), ((0, 0), (1, 0)))
    mass, served, observed = sums[:, None, :] - sums[:, :, None]  # each is [first bin, end bin]
    with np.errstate(all="ignore"):
        pooled = (served + observed) / 2
        strength = np.nan_to_num((observed - served) ** 2 / (pooled * (1 - pooled / mass)), posinf=0.0)
    low, end = divmod(int(np.triu(strength).argmax()), BINS + 1)
    if strength[low, end] <= RANGE_MULTIPLE * strength[0, BINS]:
        low, end = 0, BINS
    said, true = percents(served[low, end] / mass[low, end], observed[low, end] / mass[low, end])
    bounds = [f"over {percents(EDGES[low - 1], 0)[0]}"] if mass[0, low] > 0 else []
    bounds += [f"under {percents(EDGES[end - 1], 0)[0]}"] if mass[end, BINS] > 0 else []
    where = f", on predictions {' and '.join(bounds)}" if bounds else ""
    return f"serves {said}{' for the top class' * (width > 1)} where {true} come true{where}"


def of_finding(direction: str, logit_error: float, usual: float) -> str:
    """For rows that are not summed by bin: what the error does to a usual probability."""
    if direction.endswith("confident"):
        return f"is {direction}"
    said, true = percents(usual, _shifted(usual, logit_error))
    return f"serves {said} where about {true} come true"

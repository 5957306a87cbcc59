"""When a model's labels stop coming, and which predictions that may have touched."""

from calib_core.arrays import dtype_of
from calib_core.compiled import compiled_step
from calibwatch.engine.clock import Clock, age_of, uptime
from calibwatch.engine.join.layout import Rules
from calibwatch.engine.labels.delays import PROMPT_SECONDS

# A silence is an outage at this many times the usual gap, and this share of the horizon. Less notices a dead
# feed sooner, and takes more lulls for one.
OUTAGE_GAPS, OUTAGE_SHARE = 3, 0.01
# The longest gap shrinks by this share of the time that passes. Faster forgets a weekly or monthly rhythm.
GAP_FADING = 1 / 60


class LabelFeed:
    """A silence runs from the first prediction after a label to the last one before the next, in uptime."""

    last_prediction_at: int
    last_outcome_at: int
    outcomes: int
    labelled_since: int
    is_silent: bool
    silent_from: int
    silent_to: int
    outage_from: int
    outage_to: int
    longest_gap: float
    usual_gap: float


FEED = dtype_of(LabelFeed)


@compiled_step
def note_prediction(feed: LabelFeed, clock: Clock) -> None:
    if not feed.is_silent:
        feed.is_silent, feed.silent_from = True, uptime(clock)
    feed.silent_to, feed.last_prediction_at = uptime(clock), clock.now


@compiled_step
def note_outcome(feed: LabelFeed, clock: Clock, rules: Rules, longest_wait: int) -> None:
    now = uptime(clock)
    if feed.outcomes == 0:
        feed.labelled_since = now
    usual = _usual_silence(feed, rules)
    if _is_outage(feed, rules):
        if feed.outage_to < now - rules.horizon:
            feed.outage_from = feed.silent_from - longest_wait
        feed.outage_to = now
    if feed.outcomes or feed.is_silent:
        gap = clock.now - feed.last_outcome_at if feed.outcomes else now - feed.silent_from
        feed.longest_gap = max(gap, feed.longest_gap - gap * GAP_FADING)
        # Outages widen what is usual only step by step, or one would hide the next.
        feed.usual_gap = max(min(gap, usual), feed.usual_gap - gap * GAP_FADING)
    feed.is_silent, feed.last_outcome_at = False, clock.now
    feed.outcomes += 1


def note_gap(feed: LabelFeed, start: int, end: int) -> None:
    """Between these uptimes nothing was sent, though the model ran: from its history to its live events."""
    if not feed.is_silent:
        feed.is_silent, feed.silent_from = True, start
    feed.silent_to = end


@compiled_step
def was_cut_off(feed: LabelFeed, clock: Clock, rules: Rules, longest_wait: int, received: int) -> bool:
    """Whether the feed was down when a prediction's label could have come, so that its absence is no 0."""
    received = uptime(clock) - age_of(clock, received)
    if feed.outcomes == 0 or feed.outage_from <= received <= feed.outage_to:
        return True
    return _is_outage(feed, rules) and received >= feed.silent_from - longest_wait


@compiled_step
def _usual_silence(feed: LabelFeed, rules: Rules) -> float:
    """The first label may take as long as any label can."""
    usual = max(OUTAGE_GAPS * feed.usual_gap, OUTAGE_SHARE * rules.horizon, PROMPT_SECONDS)
    return float(usual if feed.outcomes else rules.horizon)


@compiled_step
def _is_outage(feed: LabelFeed, rules: Rules) -> bool:
    return feed.is_silent and feed.silent_to - feed.silent_from > _usual_silence(feed, rules)

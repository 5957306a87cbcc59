"""Streams whose labels come late, in the patterns that fake drift."""

import numpy as np

from scenarios.engine import DAY, START, traffic

NEVER = np.inf


def _outage(random, outcomes, times):
    """Labels stop for five days, and the backfill brings the positives first."""
    start, end = START + 20 * DAY, START + 25 * DAY
    return np.where((times > start) & (times < end), end - times + 3600 * (2 - outcomes), 60)


DELAYS = {
    "positives first": lambda random, y, t: random.exponential(np.where(y, 0.05, 3) * DAY),
    "negatives first": lambda random, y, t: random.exponential(np.where(y, 3, 0.05) * DAY),
    "positives after a fixed week": lambda random, y, t: np.where(y, 7 * DAY, 1),
    "negatives after a fixed week": lambda random, y, t: np.where(y, 1, 7 * DAY),
    "only positives ever": lambda random, y, t: np.where(y, random.exponential(DAY, len(y)), NEVER),
    "only negatives ever": lambda random, y, t: np.where(y, NEVER, 60),
    "a third of positives lost": lambda random, y, t: np.where(
        y & (random.random(len(y)) < 1 / 3), NEVER, 60
    ),
    "one in a thousand lost": lambda random, y, t: np.where(random.random(len(y)) < 0.001, NEVER, 60),
    "outage and backfill": _outage,
}
CORRECTION_DELAYS = {
    "0 now, 1 in minutes or in a week": lambda random, size: np.where(
        random.random(size) < 0.3, random.exponential(600, size), random.uniform(5 * DAY, 9 * DAY, size)
    ),
    "0 now, 1 at the chargeback": lambda random, size: random.exponential(3 * DAY, size),
    "0 now, 1 after a fixed week": lambda random, size: np.full(size, 7 * DAY),
}
PATTERNS = (*DELAYS, *CORRECTION_DELAYS)
HALF_CORRECTED = "half of positives corrected after 5 to 20 days"


def late_events(pattern, seed, size=60_000, days=90, shift=0.0, mean=-1.0):
    """Columns in order of time, with NaN for what an event lacks. ``shift`` begins a third of the way in."""
    random = np.random.default_rng(seed)
    scores, outcomes = traffic(seed, size, shift=np.where(np.arange(size) >= size // 3, shift, 0), mean=mean)
    ids, times, absent = np.arange(size), START + np.arange(size) * days * DAY / size, np.full(size, np.nan)
    parts = [(ids, scores, absent, times)]
    if pattern in DELAYS:
        parts.append((ids, absent, outcomes, times + DELAYS[pattern](random, outcomes, times)))
    elif pattern == HALF_CORRECTED:
        is_hidden = (outcomes == 1) & (random.random(size) < 0.5)
        corrected = np.where(is_hidden, times + random.uniform(5 * DAY, 20 * DAY, size), NEVER)
        parts += [(ids, absent, outcomes * ~is_hidden, times + 1), (ids, absent, outcomes, corrected)]
    else:
        corrected = np.where(outcomes, times + 1 + CORRECTION_DELAYS[pattern](random, size), NEVER)
        parts += [(ids, absent, 0 * outcomes, times + 1), (ids, absent, outcomes, corrected)]
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[3], kind="stable")
    order = order[columns[3][order] <= times[-1]]
    return dict(
        zip(("id", "score", "outcome", "timestamp"), (column[order] for column in columns), strict=True)
    )


def in_requests(events, times, step_seconds):
    """(time, columns) for each step. ``times`` is when each event is ready, in order."""
    steps = (times - START) // step_seconds
    return [
        (times[rows[-1]], {name: column[rows] for name, column in events.items()})
        for rows in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(steps)) + 1)
    ]


def play(engine, events, step_seconds=6 * 3600):
    return engine.play(in_requests(events, events["timestamp"], step_seconds))

"""Joined pairs as pipelines deliver them: sorted by a warehouse query, or delayed by a stream join."""

import numpy as np

from scenarios.engine import DAY, START, traffic
from scenarios.late_labels import in_requests

HOUR = 3600
ORDERS = {
    "time": lambda pairs: pairs["timestamp"],
    "outcome": lambda pairs: pairs["outcome"],
    "score": lambda pairs: pairs["score"],
    "segment": lambda pairs: pairs["shop"],
    "newest first": lambda pairs: -pairs["timestamp"],
}
LAGS = {
    "negatives 4 hours later": lambda random, y: np.where(y, 0, 4 * HOUR),
    "negatives at random, 4 hours on average": lambda random, y: random.exponential(
        np.where(y, 60, 4 * HOUR)
    ),
    "positives 3 days later": lambda random, y: np.where(y, 3 * DAY, 0),
}


def pairs(seed, size=60_000, days=90, shift=0.0, mean=-1.0):
    """In order of time, under a daily cycle of traffic. ``shift`` begins a third of the way in."""
    random = np.random.default_rng([seed, 1])
    times = random.integers(days, size=size) * DAY + (random.normal(14 * HOUR, 4 * HOUR, size) % DAY)
    times = START + np.sort(times)
    scores, outcomes = traffic(
        seed, size, shift=np.where(times >= START + days * DAY / 3, shift, 0), mean=mean
    )
    shops = random.integers(3, size=size)
    return {"id": np.arange(size), "score": scores, "outcome": outcomes, "timestamp": times, "shop": shops}


def nightly(pairs, order, rows=250, dated="time"):
    """Each day's pairs at 02:00, in a burst of requests. ``dated`` is "time", "day" or None."""
    requests = []
    for _, day in in_requests(pairs, pairs["timestamp"], DAY):
        places, midnight = np.argsort(ORDERS[order](day), kind="stable"), day["timestamp"][0] // DAY * DAY
        if dated == "day":
            day["timestamp"] = np.full(len(places), midnight)
        elif dated is None:
            del day["timestamp"]
        for number, start in enumerate(range(0, len(places), rows)):
            columns = {name: column[places[start : start + rows]] for name, column in day.items()}
            requests.append((midnight + 26 * HOUR + number / 10, columns))
    return requests


def backlog(events, shares, rows, seed=None):
    """All of it a day after its end, from partitions with these shares: in turn, or with a seed at random."""
    random, size = np.random.default_rng(seed or 0), len(events["timestamp"])
    owners = random.choice(len(shares), size, p=np.divide(shares, sum(shares)))
    parts = [np.flatnonzero(owners == owner) for owner in range(len(shares))]
    parts = [np.split(part, range(rows, len(part), rows)) for part in parts]
    turns = np.repeat(range(len(parts)), [len(part) for part in parts])
    chunks = [parts[turn].pop(0) for turn in (turns if seed is None else random.permutation(turns))]
    at = events["timestamp"].max() + DAY
    return [
        (at + number / 10, {name: column[places] for name, column in events.items()})
        for number, places in enumerate(chunks)
    ]


def stream_join(pairs, lag, seed, says_when=False, step_seconds=2 * HOUR):
    """Each pair when its outcome is known, up to the time of the last prediction."""
    known = pairs["timestamp"] + LAGS[lag](np.random.default_rng([seed, 2]), pairs["outcome"])
    order = np.argsort(known, kind="stable")
    order = order[known[order] <= pairs["timestamp"][-1]]
    columns = pairs | ({"outcome_timestamp": known} if says_when else {})
    return in_requests({name: column[order] for name, column in columns.items()}, known[order], step_seconds)

"""Streams whose positives are reported late: chargebacks, and clicks on a faster clock."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from scenarios.engine import DAY, START

HORIZON_DAYS = 90
# Delays in days, each with a median of 18.
SHAPES = {
    "lognormal": lambda random, size: 18 * random.lognormal(0, 0.6, size),
    "exponential": lambda random, size: random.exponential(18 / np.log(2), size),
    "gamma": lambda random, size: random.gamma(2, 18 / 1.678, size),
    "two channels": lambda random, size: np.where(
        random.random(size) < 0.35, random.exponential(1.5, size), 25 * random.lognormal(0, 0.45, size)
    ),
}


def nightly(days):
    return np.ceil(days - 0.1) + 0.1


def weekly(days):
    return np.ceil(days / 7) * 7 + 0.1


def quiet_weekends(days):
    """Four in five of a weekend's reports wait for Monday."""
    waits = (days % 7 >= 5) & (days * 1e4 % 1 < 0.8)
    return np.where(waits, np.ceil(days / 7) * 7 + 0.4, days)


def outage(first, last, lost=False):
    return lambda days: np.where((days > first) & (days < last), np.inf if lost else last, days)


@dataclass(frozen=True)
class Payments:
    """Times are in days. From ``change_day`` the true logit moves by ``shift``, and delays by ``slower``."""

    days: int = 200
    change_day: float = 120.4
    per_day: int = 4000
    mean_logit: float = -5.3  # 1% positives
    shift: float = 0.0
    shift_days: float = np.inf
    wander: float = 0.0  # the true logit also swings by this much, over 50 days
    slower: float = 1.0
    later_days: float = 0.0
    longest: float = HORIZON_DAYS - 8  # a slower report is drawn again, within the horizon
    score_shift: float = 0.0
    shape: str = "lognormal"
    risky_are_faster: bool = False
    delivery: Callable = lambda days: days
    ring_size: float = 0  # so many frauds come together, on average
    one_ring: int = 0  # frauds in two days from the change, which the model misses
    weighted: bool = False  # one in ten of the safer half is sent, with a weight
    zero_first: bool = False
    day_seconds: float = DAY  # 40 makes the horizon an hour

    @property
    def settings(self):
        horizon = HORIZON_DAYS * self.day_seconds
        return {"horizon": horizon} | (
            {"maturity": horizon * 8 / 9} if self.zero_first else {"missing_means_negative": True}
        )

    def day_of(self, time):
        """Counted from the change."""
        return (time - START) / self.day_seconds - self.change_day

    def draw(self, seed):
        """One row for each prediction. ``reported`` is infinite where no positive ever is."""
        random = np.random.default_rng(seed)
        grid = np.arange(0, self.days + 0.01, 1 / 24)
        traffic = ((1 + 0.7 * np.sin(2 * np.pi * grid)) * np.where(grid % 7 >= 5, 0.6, 1.16)).cumsum()
        size = int(self.days * self.per_day)
        made = np.interp(np.sort(random.uniform(traffic[0], traffic[-1], size)), traffic, grid)
        after = made >= self.change_day
        logits = random.normal(self.mean_logit, 1.2, size) + self.score_shift * after
        errors = self.shift * (after & (made < self.change_day + self.shift_days))
        chances = expit(logits + errors + self.wander * np.sin(2 * np.pi * made / 50))
        if self.ring_size:
            day = made.astype(int)
            spread = (self.ring_size - 1) / chances.mean() / self.per_day
            chances = chances * random.gamma(1 / spread, spread, day[-1] + 1)[day]
        positive = random.random(size) < chances
        ring = np.flatnonzero(after & (made < self.change_day + 2))
        positive[random.choice(ring, self.one_ring, replace=False)] = True
        delays = SHAPES[self.shape](random, size)
        if self.risky_are_faster:
            delays = delays * np.exp(-0.3 * (logits - self.mean_logit - 1.4))
        delays = np.where(after, delays * self.slower + self.later_days, delays)
        delays = np.where(delays < self.longest, delays, random.uniform(45, HORIZON_DAYS - 8, size))
        reported = np.where(positive, self.delivery(made + delays), np.inf)
        weights = np.where(self.weighted & (logits < self.mean_logit), 10.0, 1.0)
        kept = random.random(size) * weights < 1
        made, reported = (START + each[kept] * self.day_seconds for each in (made, reported))
        return {"made": made, "score": expit(logits[kept]), "weight": weights[kept], "reported": reported}

    def events(self, seed):
        """Columns in order of time, with NaN for what an event lacks."""
        rows = self.draw(seed)
        ids, absent = np.arange(len(rows["made"])), np.full(len(rows["made"]), np.nan)
        parts = [(ids, rows["score"], absent, rows["weight"], rows["made"])]
        if self.zero_first:
            parts.append((ids, absent, 0 * ids, absent, rows["made"] + 1e-3))
        parts.append((ids, absent, 0 * ids + 1, absent, rows["reported"] + 2e-3))
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = np.flatnonzero(columns[-1] <= rows["made"][-1])
        order = order[np.argsort(columns[-1][order], kind="stable")]
        names = ("id", "score", "outcome", "weight", "timestamp")
        return {name: column[order] for name, column in zip(names, columns, strict=True)}

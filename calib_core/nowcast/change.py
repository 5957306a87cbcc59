"""Have the youngest cohorts more or fewer positives by now than the map and the delay curve lead to expect?

Evidence is a Poisson log likelihood ratio, in nats, divided by the dispersion that the counts show.
"""

import math
from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats
from calib_core.nowcast.triangle import ENOUGH_POSITIVES, TINY, Triangle, chain_ladder, is_complete

BLOCK_COHORTS = 6  # swings that last about this long count as noise; much longer ones as changes
BURST_STEPS = 3  # a ring or a weekend this long proves nothing alone; a longer guard would delay warnings


class Criteria(NamedTuple):
    """``threshold`` is in nats. Unless ``silence_is_negative``, a positive may be lacking with its label."""

    tolerance: float
    threshold: float
    silence_is_negative: bool
    map_is_new: bool = False
    """Whether the map has changed since the first cohort, perhaps because the older ones no longer fit it."""
    paused_steps: int = 0
    """Between the latest batches of labels. The curve is blurred over as many ages."""


class ChangePoint(NamedTuple):
    """The youngest ``cohorts`` have ``seen`` positives where ``expected`` were due."""

    cohorts: int
    side: int
    seen: float
    expected: float
    shift: float
    evidence: float
    evidence_it_ended: float
    dispersion: float
    level: float
    """What the older cohorts lead to expect, as a multiple of what the map does."""


def log_ratio(seen: Floats | float, expected: Floats | float) -> Floats:
    """How much better a Poisson count is explained by its own value than by ``expected``."""
    seen, expected = np.maximum(seen, TINY), np.maximum(expected, TINY)
    return np.asarray(seen * np.log(seen / expected) - seen + expected)


class Search:
    """For a change of over ``tolerance`` to one ``side``, 1 for more positives and -1 for fewer.

    ``rough`` has the evidence for each number of youngest cohorts, before the guards of ``examine``.
    """

    def __init__(self, triangle: Triangle, side: int, criteria: Criteria) -> None:
        self.triangle, self.side, self.paused_steps = triangle, side, criteria.paused_steps
        self.curve = chain_ladder(triangle.positives)
        self.shares = np.append(self.curve, 1)
        self.seen = np.maximum(triangle.positives.sum(axis=1), 0)
        self.due = triangle.expected() * self.shares
        complete = is_complete(triangle.positives)
        sharp = self.shares if complete else _unblurred(self.shares, self.paused_steps)
        doubtful = side * np.maximum(side * self.shares, side * sharp)
        self.allowed = triangle.expected(side * criteria.tolerance) * doubtful
        seen, due = self.seen.cumsum(), self.due.cumsum()

        # Where the older cohorts fall short, the young are held to them and not to the map, if the cause
        # may be positives that are yet to come or labels that never will.
        by_map = complete and (side > 0 or criteria.silence_is_negative)
        older_due = np.maximum(due[-1] - due, TINY)
        older = (seen[-1] - seen) / older_due
        is_known = (seen[-1] - seen > ENOUGH_POSITIVES) & (complete or not criteria.map_is_new)
        by_older = ((older < 1) | (side < 0)) & is_known & (not by_map)
        self.levels = np.where(by_older, np.minimum(older, 1), 1)
        self.level_noise = np.where(by_older, 1 + due / older_due, 1)
        limit = self.levels * self.allowed.cumsum()
        counts = (side * (seen - limit) > 0) & (limit > 0) & (is_known | by_map | (side > 0))
        self.rough: Floats = counts * log_ratio(seen, limit) / self.level_noise

    def examine(self, cohorts: int, *, stands: bool = False) -> ChangePoint:
        """Once a change ``stands``, the older cohorts no longer vouch for the feed: they may share in it."""
        level, side = float(self.levels[cohorts - 1]), self.side
        seen, due = self.seen[:cohorts], np.maximum(level * self.due[:cohorts], TINY)
        fitted = due * max(seen.sum(), 0.5) / due.sum()
        dispersion = max(_dispersion(self.seen[:-1], self.due[:-1], cohorts), _spread(seen, fitted))

        step_seen, step_due, older_seen, older_due = self._by_step(cohorts, level)
        allowed = level * self.allowed[:cohorts].sum() / due.sum()
        allowed *= 1 if stands else _feed_level(step_due, older_seen, older_due, side)
        evidence, total = _without_burst(seen, allowed * due, side)
        by_step = _without_burst(step_seen, allowed * step_due, side)[0]
        evidence = min(evidence, by_step) if side > 0 else by_step  # a ring only adds to its cohorts
        noise = float(self.level_noise[cohorts - 1]) + self._curve_noise(cohorts)
        since_youngest = (fitted - due - seen * np.log(fitted / due))[self.paused_steps :].cumsum()
        return ChangePoint(
            cohorts,
            side,
            float(seen.sum()),
            float(due.sum()),
            self.triangle.shift_to(total / max(level, TINY), self.shares[:cohorts]),
            evidence / (dispersion * noise) if self.rough[cohorts - 1] else 0.0,
            float(since_youngest.max(initial=0)) / dispersion,
            dispersion,
            level,
        )

    def _by_step(self, cohorts: int, level: float) -> list[Floats]:
        """Positives seen and due by the step in which they came, in the young cohorts and in the older."""
        ages = len(self.curve)
        steps_ago = np.arange(ages)[:, None] - np.arange(ages)
        due = level * self.triangle.expected()[:ages, None] * np.maximum(np.diff(self.curve, prepend=0), 0)
        sums = []
        for rows in (slice(cohorts), slice(cohorts, ages)):
            within = (steps_ago[rows] >= 0) & (steps_ago[rows] < cohorts)
            for table in (self.triangle.positives, due):
                sums.append(np.bincount(steps_ago[rows][within], table[rows][within], cohorts).astype(float))
        return sums

    def _curve_noise(self, cohorts: int) -> float:
        """The variance that the curve's own error adds to the young cohorts' count, as a share of theirs."""
        expected = self.triangle.expected()
        reached = expected[::-1].cumsum()[::-1][:cohorts]
        young = expected[:cohorts][::-1].cumsum()[::-1]
        due = young * np.maximum(np.diff(self.curve[:cohorts], prepend=0), 0)
        return float(due @ (young / np.maximum(reached, TINY)) / max(due.sum(), TINY))


def burst_evidence(triangle: Triangle, cohorts: int) -> float:
    """That the oldest few of these cohorts have more positives than the map and the later ones explain."""
    seen = np.maximum(triangle.positives.sum(axis=1), 0)
    due = triangle.expected()[:-1] * chain_ladder(triangle.positives)
    later, burst = slice(max(cohorts - BURST_STEPS, 0)), slice(cohorts - BURST_STEPS, cohorts)
    if due[later].sum() < ENOUGH_POSITIVES:
        return 0.0
    count, usual = seen[burst].sum(), due[burst].sum() * max(seen[later].sum() / due[later].sum(), 1)
    return float((count > usual) * log_ratio(count, usual)) / _dispersion(seen[later], due[later], 0)


def _unblurred(shares: Floats, paused_steps: int) -> Floats:
    """Batches blur a young curve. This takes the most that they can have done out again: Tukey's twicing."""
    box = np.full(paused_steps + 1, 1 / (paused_steps + 1))
    padded = np.pad(shares, paused_steps, constant_values=(0, 1))
    return np.asarray(np.maximum(2 * shares - np.convolve(padded, np.convolve(box, box), "valid"), 0))


def _feed_level(due: Floats, older_seen: Floats, older_due: Floats, side: int) -> float:
    """What also befell the older cohorts in the same steps is the feed's doing: a holiday, or a backlog."""
    control = float(due @ older_due)
    excess = side * (due @ older_seen - control) - math.sqrt(due**2 @ older_due)
    return max(1 + side * max(float(excess), 0) / (control + due.max() + TINY), TINY)


def _without_burst(seen: Floats, due: Floats, side: int) -> tuple[float, float]:
    """The evidence and the count, with the most telling few neighbours winsorised to what the rest show."""
    window = np.ones(BURST_STEPS)
    burst_seen, burst_due = np.convolve(seen, window), np.convolve(np.maximum(due, 0), window)
    rest_seen, rest_due = seen.sum() - burst_seen, due.sum() - burst_due
    rate = np.maximum(rest_seen + 1, 0) / (rest_due + 1)
    limit = rate * burst_due + 2 * side * np.sqrt(np.maximum(rate, 1) * burst_due)
    totals = rest_seen + side * np.minimum(side * burst_seen, side * limit)
    total = float(totals[(side * totals).argmin()])
    whole = log_ratio(total, due.sum()) * (side * (total - due.sum()) > 0)
    rest = log_ratio(rest_seen, rest_due) * (side * (rest_seen - rest_due) > 0)
    return float(min(whole, 3 * rest.min())), total  # the rest must hold a third of the evidence


def _dispersion(seen: Floats, due: Floats, cohorts: int) -> float:
    """How much more than by chance neighbours differ, be they cohorts or blocks. The change is left out."""
    dispersion = 1.0
    for size in (1, BLOCK_COHORTS):
        edges = np.arange(cohorts % size, len(seen), size)
        counts, dues = np.add.reduceat(seen, edges), np.add.reduceat(due, edges)
        both = counts[:-1] + counts[1:]
        usable = (dues[:-1] * dues[1:] > TINY) & (both >= 1) & (edges[1:] != cohorts)
        gaps = (counts[:-1] * dues[1:] - counts[1:] * dues[:-1])[usable]
        squares = np.sort(gaps**2 / (dues[:-1] * dues[1:] * both)[usable])
        if size > 1:  # there are few blocks, and one earlier change must not pass for noise
            squares = squares[:-1]
        if len(squares):
            dispersion = max(dispersion, float(squares.mean()) - math.sqrt(2 / len(squares)))
    return dispersion


def _spread(seen: Floats, fitted: Floats) -> float:
    """The dispersion of the young cohorts about their own mean, less what chance adds with so few."""
    total = float(fitted.sum())
    variance = max(float(fitted @ (1 - fitted / total)), TINY)
    return float(((seen - fitted) ** 2).sum() / variance / (1 + 2 * math.sqrt(2 * fitted @ fitted) / total))

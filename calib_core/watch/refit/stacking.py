"""Weights for the candidates: the mixture that would have earned most (stacking).

A row counts with the points that the candidates held when it was predicted, so a memory too short for the
labels' delay earns nothing. Its log-likelihood is taken to second order in the weights. The weights maximise
the sum, divided by how much noisier it is than independent rows, less their divergence from a prior.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats, Records, dtype_of
from calib_core.compiled import compiled_stage, compiled_step
from calib_core.watch.refit.fit import VECTOR, information_of, product

# About 100,000 rows. A shorter memory adapts the weights sooner, on fewer storms.
MEMORY_INFORMATION = 20_000.0
_LONGEST_STEP, _LEAST_WEIGHT = 2.0, 1e-20


class Periods:
    """Stretches of predictions at least as long as the labels' delay, so that each is news to the last."""

    ends_at: float


class Stack(NamedTuple):
    """``squares`` sums each candidate's gain by period, squared."""

    gains: Floats
    curvature: Floats
    open_gains: Floats
    squares: Floats
    weights: Floats
    periods: Records

    @classmethod
    def start(cls, candidates: int) -> Self:
        gains, open_gains, squares, weights = (np.zeros(candidates) for _ in range(4))
        curvature, periods = np.zeros((candidates, candidates)), np.zeros(1, dtype_of(Periods))
        return cls(gains, curvature, open_gains, squares, weights, periods)


@compiled_stage
def restart(stack: Stack, prior: Floats) -> None:
    stack.curvature.fill(0.0)
    for each in range(len(prior)):
        stack.gains[each] = stack.open_gains[each] = stack.squares[each] = 0.0
        stack.weights[each] = prior[each]
    periods: Periods = stack.periods[0]
    periods.ends_at = -math.inf


@compiled_stage
def score(stack: Stack, fit: Floats, held: Floats, apart: Floats) -> None:
    """``held`` has the candidates' points and last their mixture, where ``fit`` was made."""
    count, information = len(stack.gains), information_of(fit)
    keep = 1 / (1 + information / MEMORY_INFORMATION)
    for one in range(count):
        gain = 0.0
        for k in range(held.shape[1]):
            apart[one, k] = held[one, k] - held[count, k]
            gain += fit[VECTOR, k] * apart[one, k]
        stack.gains[one] = keep * stack.gains[one] + gain
        stack.open_gains[one] += gain
        stack.squares[one] *= keep
        for other in range(one + 1):
            value = keep * stack.curvature[one, other] + product(fit, apart[one], apart[other])
            stack.curvature[one, other] = stack.curvature[other, one] = value


@compiled_step
def end_period(stack: Stack, predicted_at: float, known_at: float) -> None:
    periods: Periods = stack.periods[0]
    if predicted_at < periods.ends_at:
        return
    for each in range(len(stack.gains)):
        stack.squares[each] += stack.open_gains[each] ** 2
        stack.open_gains[each] = 0.0
    periods.ends_at = known_at


@compiled_stage
def reweigh(stack: Stack, prior: Floats, least_dispersion: float) -> None:
    """One round of Newton steps, each of which trades weight between a candidate and the heaviest."""
    weights, curvature, top = stack.weights, stack.curvature, 0
    for one in range(len(weights)):
        top = one if weights[one] > weights[top] else top
    for one in range(len(weights)):
        if one == top:
            continue
        seen = (
            stack.squares[one] + stack.squares[top] + stack.open_gains[one] ** 2 + stack.open_gains[top] ** 2
        )
        expected = curvature[one, one] + curvature[top, top]
        dispersion = max(seen / (expected + 1e-9), least_dispersion, 1.0)
        pull = stack.gains[one] - stack.gains[top]
        for other in range(len(weights)):
            pull -= (curvature[one, other] - curvature[top, other]) * weights[other]
        bend = max(expected - 2 * curvature[one, top], 0.0)
        total, odds = weights[one] + weights[top], weights[one] / weights[top]
        step = pull / dispersion - math.log(odds * prior[top] / prior[one])
        step /= 1 + bend / dispersion * weights[one] * weights[top] / total
        odds = max(odds * math.exp(min(max(step, -_LONGEST_STEP), _LONGEST_STEP)), _LEAST_WEIGHT)
        weights[one], weights[top] = total * odds / (1 + odds), total / (1 + odds)

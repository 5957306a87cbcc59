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
_LONGEST_STEP, _LEAST_WEIGHT, _LEAST_RATIO = 2.0, 1e-20, 0.5


class Periods:
    """Stretches of predictions at least as long as the labels' delay, so that each is news to the last.

    ``usual_dispersion`` is their geometric mean, which storms raise and one real change hardly does.
    ``fallbacks`` counts the times that what was served has lately lost to the base.
    """

    ends_at: float
    squares: float
    information: float
    open_information: float
    closed: float
    log_ratios: float
    usual_dispersion: float
    fallbacks: float


class Stack(NamedTuple):
    """``residuals`` are the open period's, by column."""

    gains: Floats
    curvature: Floats
    weights: Floats
    periods: Records
    residuals: Floats

    @classmethod
    def start(cls, candidates: int, width: int) -> Self:
        square, periods = np.zeros((candidates, candidates)), np.zeros(1, dtype_of(Periods))
        return cls(np.zeros(candidates), square, np.zeros(candidates), periods, np.zeros(width))


@compiled_stage
def restart(stack: Stack, prior: Floats) -> None:
    stack.gains.fill(0.0)
    stack.curvature.fill(0.0)
    for each in range(len(prior)):
        stack.weights[each] = prior[each]
    periods: Periods = stack.periods[0]
    periods.ends_at, periods.usual_dispersion = -math.inf, 1.0
    stack.residuals.fill(0.0)
    periods.squares = periods.information = periods.open_information = periods.closed = periods.log_ratios = (
        0.0
    )


@compiled_stage
def score(stack: Stack, fit: Floats, held: Floats, apart: Floats) -> None:
    """``held`` has the candidates' points and last their mixture, where ``fit`` was made."""
    count, information = len(stack.gains), information_of(fit)
    keep = 1 / (1 + information / MEMORY_INFORMATION)
    for one in range(count):
        stack.gains[one] *= keep
        for k in range(held.shape[1]):
            apart[one, k] = held[one, k] - held[count, k]
            stack.gains[one] += fit[VECTOR, k] * apart[one, k]
        for other in range(one + 1):
            value = keep * stack.curvature[one, other] + product(fit, apart[one], apart[other])
            stack.curvature[one, other] = stack.curvature[other, one] = value
    periods: Periods = stack.periods[0]
    periods.squares *= keep
    periods.closed *= keep
    periods.fallbacks *= keep
    periods.log_ratios *= keep
    periods.open_information += information
    periods.information = keep * periods.information + information
    for k in range(1, held.shape[1]):
        stack.residuals[k - 1] += fit[VECTOR, k]


@compiled_step
def _open_square(stack: Stack) -> float:
    """Scaled so that its mean is the open period's information, if rows are independent."""
    total = 0.0
    for residual in stack.residuals:
        total += residual**2
    return total if len(stack.residuals) == 1 else total / 2


@compiled_step
def end_period(stack: Stack, predicted_at: float, known_at: float, is_forecast: bool) -> None:
    periods: Periods = stack.periods[0]
    if predicted_at >= periods.ends_at:
        periods.squares += _open_square(stack)
        if periods.open_information > 1 and is_forecast:
            ratio = _open_square(stack) / periods.open_information
            periods.closed += 1
            periods.log_ratios += math.log(max(ratio, _LEAST_RATIO))
            periods.usual_dispersion = math.exp(periods.log_ratios / (periods.closed + 1))
        periods.ends_at, periods.open_information = known_at, 0.0
        stack.residuals.fill(0.0)


@compiled_stage
def reweigh(stack: Stack, prior: Floats) -> None:
    """One round of Newton steps, each of which trades weight between a candidate and the heaviest."""
    periods: Periods = stack.periods[0]
    dispersion = max((periods.squares + _open_square(stack)) / (periods.information + 1e-9), 1.0)
    weights, curvature, top = stack.weights, stack.curvature, 0
    for one in range(len(weights)):
        top = one if weights[one] > weights[top] else top
    for one in range(len(weights)):
        if one == top:
            continue
        pull = stack.gains[one] - stack.gains[top]
        for other in range(len(weights)):
            pull -= (curvature[one, other] - curvature[top, other]) * weights[other]
        bend = max(curvature[one, one] + curvature[top, top] - 2 * curvature[one, top], 0.0)
        total, odds = weights[one] + weights[top], weights[one] / weights[top]
        step = pull / dispersion - math.log(odds * prior[top] / prior[one])
        step /= 1 + bend / dispersion * weights[one] * weights[top] / total
        odds = max(odds * math.exp(min(max(step, -_LONGEST_STEP), _LONGEST_STEP)), _LEAST_WEIGHT)
        weights[one], weights[top] = total * odds / (1 + odds), total / (1 + odds)

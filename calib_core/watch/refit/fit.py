"""A correction, and what a block of rows says of it.

A correction is a point: a slope on the shaped logits, and then a shift for each of their columns. A quadratic
in such points is an array [3, 1 + width]: a vector, the diagonal of its curvature, and the curvature between
the slope and each shift. For two classes that is the whole matrix. For more, the diagonal stands for it.
"""

import math

from calib_core.arrays import Floats, Ints
from calib_core.compiled import compiled_stage, compiled_step
from calib_core.scores import EPSILON_LOGIT
from calib_core.watch.blocks import CERTAIN

VECTOR, DIAGONAL, CROSS = range(3)


class Frame:
    """Where the shaped logits lie. ``reach`` bounds how far from the centre one may pull."""

    centre: float
    width: float
    reach: float


@compiled_step
def information_of(fit: Floats) -> float:
    width, total = fit.shape[1] - 1, 0.0
    for k in range(1, width + 1):
        total += fit[DIAGONAL, k]
    return total if width == 1 else total * (width - 1) / (2 * width)


@compiled_step
def product(quadratic: Floats, one: Floats, other: Floats) -> float:
    """``one`` times the curvature times ``other``."""
    total = quadratic[DIAGONAL, 0] * one[0] * other[0]
    for k in range(1, len(one)):
        total += quadratic[DIAGONAL, k] * one[k] * other[k]
        total += quadratic[CROSS, k] * (one[0] * other[k] + one[k] * other[0])
    return float(total)


@compiled_stage
def fit_rows(
    fit: Floats, point: Floats, frame: Frame, shaped: Floats, outcomes: Ints, weights: Floats, found: Floats
) -> bool:
    """Write the gradient and curvature of the rows' log-likelihood at a point, and to ``found`` each row's.

    Half the curvature comes from the residual, which keeps steps short when the point is far off.
    Returns whether the point was certain of a row and wrong.
    """
    fit.fill(0.0)
    blundered, width = False, shaped.shape[1]
    for i in range(len(outcomes)):
        weight = weights[i]
        if not weight > 0:
            continue
        if width == 1:
            logit = min(max(point[0] * shaped[i, 0] + point[1], -EPSILON_LOGIT), EPSILON_LOGIT)
            p = 1 / (1 + math.exp(-logit))
            lever = min(max(shaped[i, 0], frame.centre - frame.reach), frame.centre + frame.reach)
            residual = outcomes[i] - p
            curvature = weight * (p * (1 - p) + residual**2) / 2
            fit[VECTOR, 0] += weight * residual * lever
            fit[VECTOR, 1] += weight * residual
            fit[DIAGONAL, 0] += curvature * lever**2
            fit[DIAGONAL, 1] += curvature
            fit[CROSS, 1] += curvature * lever
            found[i] = p if outcomes[i] else 1 - p
        else:
            found[i] = _fit_classes(fit, point, frame.reach, shaped[i], outcomes[i], weight)
        blundered |= found[i] < CERTAIN
    return blundered


@compiled_step
def _fit_classes(fit: Floats, point: Floats, reach: float, row: Floats, outcome: int, weight: float) -> float:
    width, powers, top = len(row), fit[CROSS], 0  # K classes have no cross terms, so their room is free
    for k in range(width):
        powers[1 + k] = point[0] * row[k] + point[1 + k]
        top = k if powers[1 + k] > powers[1 + top] else top
    highest, total, mean, square = powers[1 + top], 0.0, 0.0, 0.0
    for k in range(width):
        powers[1 + k] = math.exp(max(powers[1 + k] - highest, -EPSILON_LOGIT))
        lever = min(max(row[k] - row[top], -reach), reach)
        total += powers[1 + k]
        mean += powers[1 + k] * lever
        square += powers[1 + k] * lever**2
    mean, of_outcome = mean / total, powers[1 + outcome] / total
    pull = min(max(row[outcome] - row[top], -reach), reach) - mean
    fit[VECTOR, 0] += weight * pull
    fit[DIAGONAL, 0] += weight * (max(square / total - mean**2, 0.0) + pull**2) / 2
    for k in range(width):
        p, powers[1 + k] = powers[1 + k] / total, 0.0
        residual = (k == outcome) - p
        fit[VECTOR, 1 + k] += weight * residual
        fit[DIAGONAL, 1 + k] += weight * (p * (1 - p) + residual**2) / 2 * width / (width - 1)
    return float(of_outcome)

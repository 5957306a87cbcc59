"""Newton's method for small convex losses, and logistic regression by it."""

from collections.abc import Callable, Sequence

import numpy as np

from calib_core.arrays import Floats
from calib_core.scores import chunks

Evaluation = tuple[float, Floats, Floats]
"""A mean loss, its gradient and its Hessian."""
_WARM_UP_ROWS = 20_000
_LARGEST_COEFFICIENT = 1e16


class NoFitError(ValueError):
    """The data is well formed, but has no best map of the kind asked for."""


class ReversedFitError(NoFitError):
    """The best fit would turn the order of the scores round."""


def warm_up_stride(rows: int) -> int:
    """Fit first on every so-many-th row; odd, so that alternating rows are both seen."""
    return (rows // _WARM_UP_ROWS) | 1


def minimise(evaluate: Callable[[Floats, int], Evaluation], starts: Sequence[Floats], rows: int) -> Floats:
    """The minimum of `evaluate(point, stride)`, a loss over every stride-th row.

    A fit on a thin sample leaves only two or three passes over all the rows. That sample can mislead
    (it may hold one class), so if a few passes do not finish the fit, it starts afresh.
    """
    stride = warm_up_stride(rows)
    if stride > 1:
        try:
            rough = _newton(lambda point: evaluate(point, stride), starts)
            return _newton(lambda point: evaluate(point, 1), [rough], most_steps=8)
        except NoFitError:
            pass
    return _newton(lambda point: evaluate(point, 1), starts)


def _newton(
    evaluate: Callable[[Floats], Evaluation], starts: Sequence[Floats], most_steps: int = 200
) -> Floats:
    point, (loss, gradient, hessian) = min(((at, evaluate(at)) for at in starts), key=lambda pair: pair[1][0])
    last_curvature = np.full(len(point), np.inf)
    for _ in range(most_steps):
        scale = 1 / np.sqrt(np.maximum(hessian.diagonal(), 1e-100))
        # The ridge leaves alone any direction that the data says nothing about.
        balanced = hessian * scale * scale[:, None] + 1e-11 * np.eye(len(point))
        step = scale * np.linalg.solve(balanced, gradient * scale)
        gain = float(step @ gradient)
        if np.abs(point).max() > _LARGEST_COEFFICIENT:
            break
        # One huge logit makes the gain look small, but then the curvature falls at every step.
        if gain <= 1e-10 * loss and (last_curvature <= 1.5 * hessian.diagonal()).all():
            return np.asarray(point - step)
        last_curvature = hessian.diagonal()
        for _ in range(40):
            trial = evaluate(point - step)
            if trial[0] <= loss * (1 + 1e-13):
                break
            step = step / 4
        else:
            break
        point, (loss, gradient, hessian) = point - step, trial
    raise NoFitError("the fit did not converge: the scores may separate the outcomes completely")


def fit_logistic(
    features: Sequence[Floats], positives: Floats, weights: Floats, *, intercept: bool = True
) -> tuple[list[float], float]:
    """The slopes and the intercept of greatest likelihood; `positives` is the weight of y = 1 in each row.

    The search starts from the better of all slopes 1 (the scores are right) and 0 (they mean nothing).
    """
    count = len(features)
    sample = slice(None, None, warm_up_stride(len(weights)))
    middle = len(weights[sample]) // 2
    centre = np.array([np.partition(each[sample], middle)[middle] if intercept else 0.0 for each in features])

    def evaluate(point: Floats, stride: int) -> Evaluation:
        columns = [each[::stride] for each in features]
        return _evaluate(point, columns, centre, positives[::stride], weights[::stride])

    starts = [np.ones(count), np.zeros(count)]
    if intercept:
        rate = float(np.clip(positives.sum() / weights.sum(), 1e-15, 1 - 1e-15))
        starts = [np.append(starts[0], centre.sum()), np.append(starts[1], np.log(rate / (1 - rate)))]
    best = minimise(evaluate, starts, len(weights))
    slopes = best[:count]
    return slopes.tolist(), float(best[count] - slopes @ centre) if intercept else 0.0


def _evaluate(
    point: Floats, features: Sequence[Floats], centre: Floats, positives: Floats, weights: Floats
) -> Evaluation:
    loss = total = 0.0
    gradient, hessian = np.zeros(len(point)), np.zeros((len(point), len(point)))
    for chunk in chunks(len(weights), 4):
        weight, positive = np.ascontiguousarray(weights[chunk]), positives[chunk]
        design = np.ones((len(point), len(weight)))
        for row, feature in enumerate(features):
            np.subtract(feature[chunk], centre[row], out=design[row])
        logit = point @ design
        size = np.abs(logit)
        odds = np.exp(-np.minimum(size, 200.0))
        likelier = 1 / (1 + odds)
        rarer = odds * likelier * weight
        # Counting from the rarer side keeps full precision where the probability is near 0 or 1.
        surprises = np.abs(weight * (logit > 0) - positive)
        loss += surprises @ size + weight @ np.log1p(odds)
        gradient += design @ ((surprises - rarer) * np.copysign(1.0, logit - 1e-300))
        hessian += (design * (rarer * likelier)) @ design.T
        total += weight.sum()
    return loss / total, gradient / total, hessian / total

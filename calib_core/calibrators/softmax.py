"""The fit behind vector and matrix scaling: softmax regression, pulled toward the best temperature."""

from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats
from calib_core.calibrators.sample import Sample
from calib_core.calibrators.temperature import softmax_slope
from calib_core.logistic import NoFitError, warm_up_stride
from calib_core.optional import scipy
from calib_core.scores import chunks, to_probabilities

# The prior's standard deviations.
_OWN_SCALE_SPREAD = 0.25
_OFF_DIAGONAL_SPREAD = 0.05
_BIAS_SPREAD = 0.5


class _Problem(NamedTuple):
    """Coefficients have a row for each class: its one scale or its K of them, then its bias."""

    sample: Sample
    prior: Floats
    precision: Floats
    full: bool


def fit_softmax(sample: Sample, *, full: bool) -> tuple[Floats, Floats]:
    """The scales, shaped (K, K) if `full` and else (K, 1), and the biases."""
    slope = softmax_slope(sample)
    own = np.eye(sample.width) if full else np.ones((sample.width, 1))
    # The prior is stated for logits of the right size, whatever size they came in.
    units = np.append(np.full(own.shape[1], slope if slope > 0 else 1.0), 1.0)
    prior = np.column_stack([own * slope, np.zeros(sample.width)])
    spread = np.where(own, _OWN_SCALE_SPREAD, _OFF_DIAGONAL_SPREAD)
    spread = np.column_stack([spread, np.full(sample.width, _BIAS_SPREAD)]) * units
    problem = _Problem(sample, prior, 1 / (spread**2 * sample.effective_n), full)
    whitening = _whitening(problem)

    def coefficients(point: Floats) -> Floats:
        return np.asarray(prior + np.einsum("kij,kj->ki", whitening, point.reshape(prior.shape)))

    def objective(point: Floats) -> tuple[float, Floats]:
        loss, gradient = _evaluate(problem, coefficients(point))
        return loss, np.einsum("kij,ki->kj", whitening, gradient).ravel()

    found = scipy.optimize.minimize(
        objective,
        np.zeros(prior.size),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": 500, "ftol": 1e-9, "gtol": 1e-4 / np.sqrt(prior.size)},
    )
    if not found.success:
        raise NoFitError(f"the fit did not converge: {found.message}")
    best = coefficients(found.x)
    return best[:, :-1], best[:, -1]


def _mapped(problem: _Problem, coefficients: Floats, logits: Floats) -> Floats:
    scaled = (coefficients[:, :-1] @ logits.T).T if problem.full else logits * coefficients[:, 0]
    scaled += coefficients[:, -1]
    return scaled


def _evaluate(problem: _Problem, coefficients: Floats) -> tuple[float, Floats]:
    sample = problem.sample
    loss, gradient = 0.0, np.zeros(coefficients.shape)
    for chunk in chunks(len(sample), sample.width):
        logits, weights = sample.logits[chunk], sample.weights[chunk]
        truth = np.arange(len(weights)), sample.outcomes[chunk]
        mapped = _mapped(problem, coefficients, logits)
        mapped -= mapped.max(axis=1, keepdims=True)
        residual = np.exp(mapped)
        total = residual.sum(axis=1)
        loss += weights @ (np.log(total) - mapped[truth])
        residual *= (weights / total)[:, None]
        residual[truth] -= weights
        gradient[:, :-1] += residual.T @ logits if problem.full else (residual * logits).sum(axis=0)[:, None]
        gradient[:, -1] += residual.sum(axis=0)
    weight, away = sample.weights.sum(), coefficients - problem.prior
    pull = problem.precision * away
    return float(loss / weight + (pull * away).sum() / 2), gradient / weight + pull


def _whitening(problem: _Problem) -> Floats:
    """For each class, a change of variables that makes its own block of the Hessian the identity.

    L-BFGS then needs about ten passes over the rows, not hundreds.
    """
    sample, (classes, size) = problem.sample, problem.prior.shape
    stride = warm_up_stride(len(sample))
    all_logits, all_weights = sample.logits[::stride], sample.weights[::stride]
    blocks = np.zeros((classes, size, size))
    for chunk in chunks(len(all_weights), min(classes, 100)):
        logits = all_logits[chunk]
        served = to_probabilities(_mapped(problem, problem.prior, logits))
        curvature = (served * (1 - served) * all_weights[chunk, None]).T
        design = np.ones((1 if problem.full else classes, size, len(logits)))
        design[:, :-1] = logits.T if problem.full else logits.T[:, None]
        blocks += (design * curvature[:, None]) @ design.mT
    blocks /= all_weights.sum()
    blocks[:, range(size), range(size)] *= 1 + 1e-9
    blocks[:, range(size), range(size)] += problem.precision
    return np.asarray(np.linalg.inv(np.linalg.cholesky(blocks)).mT, dtype=np.float64)

"""What the watch is compared with: river's detectors, an oracle, and three ways to recalibrate online."""

import math

import numba
import numpy as np
from river.drift import ADWIN, PageHinkley
from scipy.special import expit, logit

from calib_core.calibrators import fit


def residuals(stream):
    return stream.outcomes - expit(stream.logits)


def brier_losses(stream):
    return residuals(stream) ** 2


DETECTORS = {
    "ADWIN, residual": (ADWIN, residuals),
    "ADWIN, loss": (ADWIN, brier_losses),
    "Page-Hinkley, residual": (PageHinkley, residuals),
    "Page-Hinkley, loss": (PageHinkley, brier_losses),
}


def alarm_rows(name, stream):
    """Where one of river's detectors fires, at its default settings."""
    kind, signal = DETECTORS[name]
    detector = kind()
    for row, value in enumerate(signal(stream).tolist()):
        detector.update(value)
        if detector.drift_detected:
            yield row


def oracle_delay(stream, calm_rows, events_per_false_alarm=1e6):
    """Shiryaev-Roberts, told the true probabilities after the change but not its time; no tolerance.

    Its sum starts the change at zero, which costs it a little.
    """
    outcomes, truth, scores = (
        each[calm_rows:] for each in (stream.outcomes, stream.truth, expit(stream.logits))
    )
    total = 0.0
    for row, ratio in enumerate(np.where(outcomes, truth / scores, (1 - truth) / (1 - scores)).tolist()):
        total = (total + 1) * ratio
        if total >= events_per_false_alarm:
            return row
    return None


def log_loss(served, outcomes):
    """``outcomes`` may be true probabilities, which takes the luck out of a comparison."""
    served = served.clip(2.0**-52, 1 - 2.0**-52)
    return float(-np.mean(outcomes * np.log(served) + (1 - outcomes) * np.log1p(-served)))


def _serve(maps, logits, delay_rows=0):
    """``maps[i]`` is the slope and intercept after learning from row i."""
    maps = np.vstack([np.tile([1.0, 0.0], (delay_rows + 1, 1)), maps])[: len(logits)]
    return expit(maps[:, 0] * logits + maps[:, 1])


@numba.njit
def _gradient_steps(logits, outcomes, step):
    maps, a, b = np.empty((len(logits), 2)), 1.0, 0.0
    for i, z in enumerate(logits):
        error = 1 / (1 + math.exp(-a * z - b)) - outcomes[i]
        a, b = a - step * error * z, b - step * error
        maps[i, 0], maps[i, 1] = a, b
    return maps


@numba.njit
def _newton_steps(logits, outcomes, gamma, rho):
    maps, a, b, aa, ab, bb = np.empty((len(logits), 2)), 1.0, 0.0, rho, 0.0, rho
    for i, z in enumerate(logits):
        error = 1 / (1 + math.exp(-a * z - b)) - outcomes[i]
        aa, ab, bb = aa + (error * z) ** 2, ab + error**2 * z, bb + error**2
        step = error / (gamma * (aa * bb - ab**2))
        a, b = a - step * (bb * z - ab), b - step * (aa - ab * z)
        maps[i, 0], maps[i, 1] = a, b
    return maps


def online_logistic(stream, step):
    return _serve(_gradient_steps(stream.logits, stream.outcomes, step), stream.logits)


def online_platt(stream, delay_rows, clip):
    """Gupta and Ramdas's method: online Newton steps, here with gamma 0.1 and rho 100."""
    logits = stream.logits.clip(logit(clip), -logit(clip))
    return _serve(_newton_steps(logits, stream.outcomes, 0.1, 100.0), logits, delay_rows)


def scheduled(stream, every=1000, window=5000):
    served = expit(stream.logits)
    for start in range(every, len(served), every):
        past, ahead = slice(max(start - window, 0), start), slice(start, start + every)
        calibrator = fit("platt", stream.outcomes[past], logits=stream.logits[past])
        served[ahead] = calibrator.apply_logits(stream.logits[ahead])
    return served

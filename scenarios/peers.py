"""What the watch is compared with: other detectors, an oracle, and ways to recalibrate online."""

import math
from contextlib import suppress

import numba
import numpy as np
from river.drift import ADWIN, PageHinkley
from scipy.special import expit, logit

from calib_core.calibrators import Identity, NoFitError, fit
from scenarios.real import DAY, nightly


def residuals(stream):
    return stream.outcomes - expit(stream.logits)


def brier_losses(stream):
    return residuals(stream) ** 2


RIVER = {
    "ADWIN, residual": (ADWIN, residuals),
    "ADWIN, loss": (ADWIN, brier_losses),
    "Page-Hinkley, residual": (PageHinkley, residuals),
}
DETECTORS = (*RIVER, "probcal")


def alarm_rows(name, stream):
    """Where a detector fires, at its default settings."""
    if name not in RIVER:
        yield from probcal_alarm_rows(stream)
        return
    kind, signal = RIVER[name]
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
    if served.ndim == 2:
        return float(-np.log(served[np.arange(len(outcomes)), outcomes]).mean())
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


def online_logistic(stream, step):
    return _serve(_gradient_steps(stream.logits, stream.outcomes, step), stream.logits)


def scheduled(stream, every=1000, window=5000):
    served = expit(stream.logits)
    for start in range(every, len(served), every):
        past, ahead = slice(max(start - window, 0), start), slice(start, start + every)
        calibrator = fit("platt", stream.outcomes[past], logits=stream.logits[past])
        served[ahead] = calibrator.apply_logits(stream.logits[ahead])
    return served


HINDSIGHT_STEPS = (1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2)


def _as_known(real):
    """Clipped logits, the order in which labels came, and how many had come before each prediction."""
    logits, order = real.logits.clip(logit(1e-6), -logit(1e-6)), np.argsort(real.known_at, kind="stable")
    known = real.known_at[order].searchsorted(real.predicted_at, "right")
    return logits, order, np.minimum(known, np.arange(len(order)))


def hindsight(real):
    """Online logistic regression on the labels as they come, at the step size that turns out best.

    Scores are clipped at 1e-6, without which one miss of a certain score would wreck it.
    """
    logits, order, learned = _as_known(real)
    losses = []
    for step in HINDSIGHT_STEPS:
        maps = np.vstack([[1.0, 0.0], _gradient_steps(logits[order], real.outcomes[order], step)])[learned]
        losses.append(log_loss(expit(maps[:, 0] * logits + maps[:, 1]), real.outcomes))
    return min(losses)


@numba.njit
def _loss_with_offsets(logits, outcomes, segments, order, learned, step, offset_step):
    offsets, a, b, done, loss = np.zeros(segments.max() + 1), 1.0, 0.0, 0, 0.0
    for i, z in enumerate(logits):
        for j in order[done : learned[i]]:
            error = 1 / (1 + math.exp(-a * logits[j] - b - offsets[segments[j]].sum())) - outcomes[j]
            a, b = a - step * error * logits[j], b - step * error
            offsets[segments[j]] -= offset_step * error
        done, served = max(done, learned[i]), a * z + b + offsets[segments[i]].sum()
        loss += math.log1p(math.exp(-served if outcomes[i] else served))
    return loss / len(logits)


def hindsight_with_segments(real):
    """The same with an offset for each segment, at the best of four step sizes of their own."""
    logits, order, learned = _as_known(real)
    return min(
        _loss_with_offsets(logits, real.outcomes, real.segments, order, learned, step, offset_step)
        for step in HINDSIGHT_STEPS
        for offset_step in (1e-3, 3e-3, 1e-2, 3e-2)
    )


def nightly_fit(real, method, days=28, fewest_rows=100):
    """Each morning, a fit on the known labels of the latest ``days`` of predictions that have any."""
    logits, times, known_at = real.logits, real.predicted_at, real.known_at
    served, calibrator = Identity().apply_logits(logits), Identity()
    mornings = nightly(times - 3 * 3600) - DAY
    for morning in np.unique(mornings):
        known = (known_at <= morning) & (times < morning)
        known &= times > times[known].max(initial=0) - days * DAY
        if known.sum() >= fewest_rows:
            with suppress(NoFitError):
                calibrator = fit(method, real.outcomes[known], logits=logits[known])
        served[mornings == morning] = calibrator.apply_logits(logits[mornings == morning])
    return log_loss(served, real.outcomes)


def probcal_alarm_rows(stream, batch_rows=250, plug_in_window=8):
    """Where probcal's CalibrationMonitor fires. Its alarm never ends, so a new one takes over after each.

    A window for its plug-in estimates halves its delay here, against the default of all past batches.
    """
    from probcal.monitor import CalibrationMonitor

    monitor, scores = CalibrationMonitor(plug_in_window=plug_in_window), expit(stream.logits)
    for start in range(0, len(scores), batch_rows):
        part = slice(start, start + batch_rows)
        if monitor.update(stream.outcomes[part], scores[part]).alarm:
            yield start + batch_rows - 1
            monitor = CalibrationMonitor(plug_in_window=plug_in_window)

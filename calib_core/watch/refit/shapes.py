"""A correction folded into the map that it corrects, so that what is served is always one plain map."""

import numpy as np

from calib_core.arrays import Floats
from calib_core.calibrators import Beta, Calibrator, Identity, Isotonic, Matrix, Platt, Temperature, Vector
from calib_core.scores import LOGIT_LIMIT, to_logits, to_probabilities
from calib_core.watch.blocks import CERTAIN_LOGIT

# Between the knots of a bounded map. Less follows the shape more closely, and makes each version larger.
KNOT_SPACING = 0.5


def shaped(shape: Calibrator, logits: Floats) -> Floats:
    """The logits of what the shape serves. A straight line is not clipped, since a correction may undo it."""
    match shape:
        case Identity():
            return logits
        case Temperature():
            return (logits / shape.temperature).clip(-LOGIT_LIMIT, LOGIT_LIMIT)
        case Platt():
            return (shape.a * logits + shape.b).clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    return to_logits(shape.apply_logits(logits))


def can_correct(shape: Calibrator) -> bool:
    return isinstance(shape, Identity | Temperature | Platt | Beta | Isotonic | Vector | Matrix)


def is_temperature(shape: Calibrator) -> bool:
    return isinstance(shape, Identity | Temperature)


def corrected(shape: Calibrator, point: Floats, *, as_temperature: bool = True) -> Calibrator:
    """Without offsets. Raises ValueError if the shape cannot be corrected, or the result is no map."""
    slope, shifts = float(point[0]), point[1:]
    match shape:
        case Identity() | Temperature():
            slope /= shape.temperature if isinstance(shape, Temperature) else 1
            if as_temperature and not shifts.any():
                return Temperature(1 / slope)
            return Platt(slope, shifts[0]) if len(shifts) == 1 else Vector([slope] * len(shifts), shifts)
        case Platt():
            return Platt(slope * shape.a, slope * shape.b + shifts[0])
        case Beta():
            return Beta(slope * shape.a, slope * shape.b, slope * shape.c + shifts[0])
        case Isotonic():
            levels = to_probabilities(slope * to_logits(shape.probabilities) + shifts[0])
            return Isotonic(shape.logits, np.maximum.accumulate(levels))
        case Vector():
            return Vector(slope * shape.scale, slope * shape.bias + shifts)
        case Matrix():
            return Matrix(slope * shape.matrix, slope * shape.bias + shifts)
    raise ValueError(f"a correction cannot be folded into a {shape.method} map")


def bounded(shape: Calibrator, recent_logits: Floats, missed: Floats) -> Calibrator:
    """The shape, with the certain scores that have ``missed`` taken as one step beyond all the others.

    That is never nearer than halfway to certainty, since later scores may range further than these.
    """
    others, edges = recent_logits[np.abs(recent_logits) <= CERTAIN_LOGIT], []
    for side in (-1, 1):
        nearest = max((side * others).max(initial=0) + 1, CERTAIN_LOGIT / 2)
        edges.append(side * (nearest if (side * missed > 0).any() else 2 * CERTAIN_LOGIT))
    knots = np.linspace(edges[0], edges[1], int((edges[1] - edges[0]) / KNOT_SPACING) + 2)
    return Isotonic(knots, np.maximum.accumulate(shape.apply_logits(knots))).with_offsets(shape.offsets)

"""A binary map, written for a model that gives a column for each of its two classes."""

from calib_core.calibrators.base import Calibrator
from calib_core.calibrators.beta import Beta
from calib_core.calibrators.ensemble import Ensemble
from calib_core.calibrators.isotonic import Isotonic
from calib_core.calibrators.one_vs_rest import OneVsRest
from calib_core.calibrators.platt import Platt
from calib_core.calibrators.vector import Vector
from calib_core.scores import EPSILON


def for_width(calibrator: Calibrator, width: int) -> Calibrator:
    """At width 2, a map of two columns that serves what this binary one does. Else the map itself."""
    if width != 2:
        return calibrator
    if calibrator.offsets:
        return for_width(calibrator.base, width).with_offsets(calibrator.offsets.in_two_columns())
    match calibrator:
        case Platt(a=a, b=b):
            return Vector([a, a], [0, b])
        case Beta(a=a, b=b, c=c):  # One flat tail keeps the ranking, which a scale of 0 would deny.
            return Vector([max(b, EPSILON), max(a, EPSILON)], [0, c])
        case Isotonic(logits=knots, probabilities=levels):
            return OneVsRest([Isotonic(-knots[::-1], 1 - levels[::-1]), calibrator])
        case Ensemble(maps=maps):
            return Ensemble([for_width(each, width) for each in maps])
    return calibrator

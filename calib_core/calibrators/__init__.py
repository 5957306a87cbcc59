"""Calibration maps: fit them, apply them, and keep them as JSON."""

from calib_core.calibrators.base import Calibrator
from calib_core.calibrators.beta import Beta
from calib_core.calibrators.ensemble import Ensemble
from calib_core.calibrators.fitting import Choice, choose, fit
from calib_core.calibrators.identity import Identity
from calib_core.calibrators.isotonic import Isotonic
from calib_core.calibrators.matrix import Matrix
from calib_core.calibrators.offsets import Offsets
from calib_core.calibrators.one_vs_rest import OneVsRest
from calib_core.calibrators.platt import Platt
from calib_core.calibrators.registry import METHODS, from_dict
from calib_core.calibrators.temperature import Temperature
from calib_core.calibrators.vector import Vector
from calib_core.logistic import NoFitError

__all__ = [
    "METHODS",
    "Beta",
    "Calibrator",
    "Choice",
    "Ensemble",
    "Identity",
    "Isotonic",
    "Matrix",
    "NoFitError",
    "Offsets",
    "OneVsRest",
    "Platt",
    "Temperature",
    "Vector",
    "choose",
    "fit",
    "from_dict",
]

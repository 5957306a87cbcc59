"""The known methods: finding one by name, and reading its JSON form."""

from functools import partial

from calib_core.calibrators.base import Calibrator
from calib_core.calibrators.beta import Beta
from calib_core.calibrators.composite import Composite, Fitter
from calib_core.calibrators.ensemble import Ensemble
from calib_core.calibrators.identity import Identity
from calib_core.calibrators.isotonic import Isotonic
from calib_core.calibrators.matrix import Matrix
from calib_core.calibrators.offsets import Offsets
from calib_core.calibrators.one_vs_rest import OneVsRest
from calib_core.calibrators.parameters import shown
from calib_core.calibrators.platt import Platt
from calib_core.calibrators.temperature import Temperature
from calib_core.calibrators.vector import Vector

_KINDS: list[type[Calibrator]] = [
    Identity,
    Temperature,
    Platt,
    Beta,
    Isotonic,
    Vector,
    Matrix,
    OneVsRest,
    Ensemble,
]
METHODS = {kind.method: kind for kind in _KINDS}
_DEEPEST = 2


def _kind(method: object) -> type[Calibrator]:
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {shown(method)}")
    return METHODS[method]


def fitter(method: str) -> Fitter:
    """A map made of others names theirs after a colon: "ensemble:isotonic"."""
    name, _, member = method.partition(":")
    kind = _kind(name)
    if not member:
        return kind.fit
    if not issubclass(kind, Composite) or member.count(":") >= _DEEPEST:
        raise ValueError(f"{shown(method)} is not a method: only one_vs_rest and ensemble hold other maps")
    return partial(kind.fit_with, fit_member=fitter(member))


def from_dict(form: object) -> Calibrator:
    """The inverse of `to_dict`, safe on any input. It reads "method", "params" and "offsets" alone."""
    return _parse(form, 0)


def _parse(form: object, depth: int) -> Calibrator:
    if depth > _DEEPEST:
        raise ValueError(f"maps may be nested {_DEEPEST} deep at most")
    if not isinstance(form, dict):
        raise ValueError(f'a calibrator must be an object with "method" and "params", not {shown(form)}')
    kind, params = _kind(form.get("method")), form.get("params", {})
    if not isinstance(params, dict) or params.keys() != set(kind.param_names):
        names = ", ".join(kind.param_names) or "(none)"
        raise ValueError(f"params of {kind.method} must be an object with exactly these keys: {names}")
    base, offsets = kind.from_params(params, partial(_parse, depth=depth + 1)), form.get("offsets")
    return base if offsets is None else base.with_offsets(Offsets.from_dict(offsets))

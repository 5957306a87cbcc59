"""`from_dict` reads request bodies, so whatever comes must give a sound map or a ValueError."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calib_core import from_dict
from calib_core.calibrators import METHODS, Identity, Platt


def form(method, **params):
    return {"method": method, "params": params}


def nested(wrap, depth, inner):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


PLATT = form("platt", a=1, b=0)
VECTOR = form("vector", scale=[1, 1], bias=[0, 0])
LONG_ISOTONIC = form("isotonic", logits=list(range(20_000)), probabilities=[0.5] * 20_000)
REFUSED = [
    (None, "must be an object"),
    ([PLATT], "must be an object"),
    ({}, "method must be one of"),
    ({"method": ["platt"]}, "method must be one of"),
    (form("x" * 100_000), "method must be one of"),
    ({"method": "platt", "params": [1, 0]}, "exactly these keys: a, b"),
    (form("platt", a=1), "exactly these keys: a, b"),
    (form("identity", a=1), "exactly these keys"),
    *[
        (form("platt", a=bad, b=0), "a must be a number")
        for bad in ("1", True, None, [1], np.nan, np.inf, 1e19)
    ],
    (form("platt", a=10**5000, b=0), "a huge integer"),
    (form("platt", a=nested(lambda inner: [inner], 5000, 1), b=0), "not a list"),
    (form("temperature", temperature=0), "temperature must be a number from 1e-18"),
    (form("temperature", temperature=-1), "temperature must be a number from 1e-18"),
    (form("beta", a=-0.1, b=1, c=0), "a must be a number from 0"),
    (form("isotonic", logits=[], probabilities=[]), "1 to 100000 items"),
    (form("isotonic", logits=[0, 0], probabilities=[0.1, 0.2]), "rise strictly"),
    (form("isotonic", logits=[0, 1], probabilities=[0.3, 0.2]), "never fall"),
    (form("isotonic", logits=[0, 1], probabilities=[0.3, 1.2]), "from 0 to 1"),
    (form("vector", scale=[1, 1], bias=[0]), "bias must be a list of 2 items, not 1"),
    (form("vector", scale=[1, "1"], bias=[0, 0]), "each item of scale must be a number"),
    (form("vector", scale=[1] * 1_000_000, bias=[]), "2 to 50000 items"),
    (form("matrix", matrix=[[1, 0], [0]], bias=[0, 0]), "a row of matrix must be a list of 2"),
    (form("one_vs_rest", maps=[PLATT, VECTOR]), "single binary map"),
    (form("ensemble", maps=[PLATT, VECTOR]), "same number of classes"),
    (form("ensemble", maps=[PLATT] * 21), "2 to 20 items"),
    (form("one_vs_rest", maps=[LONG_ISOTONIC] * 1000), "up to 200000 numbers"),
    (nested(lambda inner: form("ensemble", maps=[inner, inner]), 2, PLATT), "cannot be nested"),
    (nested(lambda inner: form("ensemble", maps=[inner, inner]), 5000, PLATT), "nested 2 deep at most"),
]


@pytest.mark.parametrize("index", range(len(REFUSED)))
def test_a_bad_form_is_refused_in_a_short_message(index):
    bad, message = REFUSED[index]
    with pytest.raises(ValueError, match=message) as refusal:
        from_dict(bad)
    assert len(str(refusal.value)) < 200


def test_a_served_version_can_be_read_back():
    assert from_dict(PLATT | {"version": 3, "status": "valid"}) == Platt(1, 0) != Platt(1, 0.1)
    assert from_dict({"method": "identity"}) == Identity()


NUMBER = st.floats(0, 1) | st.floats() | st.integers()
VALUE = st.deferred(
    lambda: NUMBER | st.none() | st.text(max_size=2) | FORM | st.lists(VALUE, min_size=2, max_size=2)
)
FORM = st.sampled_from(list(METHODS.values())).flatmap(
    lambda kind: st.fixed_dictionaries(dict.fromkeys(kind.param_names, VALUE)).map(
        lambda params: form(kind.method, **params)
    )
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(FORM)
def test_any_form_is_refused_or_serves_probabilities(candidate):
    try:
        calibrator = from_dict(candidate)
    except ValueError:
        return
    logits = np.array([-np.inf, -1, 0, 1e300])
    served = calibrator.apply_logits(logits if calibrator.classes in (None, 1) else np.c_[logits, -logits])
    assert ((served > 0) & (served < 1)).all()

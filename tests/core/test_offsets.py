"""Offsets by segment: their JSON form, and their arithmetic against scipy."""

import json

import numpy as np
import pytest
from scipy.special import expit, logit, softmax

from calib_core import from_dict
from calib_core.calibrators import Identity, Offsets, Platt, Temperature
from calib_core.calibrators.columns import for_width
from calib_core.calibrators.offsets import row_totals, shifted

PLATT = {"method": "platt", "params": {"a": 0.8, "b": 0.1}}
OFFSETS = {"carrier": {"DL": 0.31, "a:b": -0.2}, "origin": {"JFK": 1.0}}
NUMBERS = {"carrier:DL": 2, "carrier:UA": 1, "origin:JFK": 4, "carrier:a:b": 3}


def test_offsets_are_part_of_the_value_and_the_base_is_without_them():
    calibrator = from_dict(PLATT | {"offsets": OFFSETS})
    assert json.loads(json.dumps(calibrator.to_dict())) == PLATT | {"offsets": OFFSETS}
    assert calibrator != calibrator.base == Platt(0.8, 0.1) == calibrator.with_offsets(None)
    assert (calibrator.size, calibrator.base.size) == (5, 2)
    assert calibrator.apply([0.3]) == calibrator.base.apply([0.3])
    assert from_dict(PLATT | {"offsets": {"carrier": {}}}).to_dict() == PLATT


def test_numbered_rows_get_the_sum_of_their_offsets_on_the_logit():
    offsets = Offsets.from_dict(OFFSETS)
    table = offsets.table(NUMBERS)
    assert Offsets.from_table(table, NUMBERS).to_dict() == OFFSETS
    served = np.array([0.2, 0.5, 0.7, 0.1])
    got = shifted(served, row_totals(table, np.array([[2, 4], [3, 0], [0, 4], [1, 0]], "u2")))
    np.testing.assert_allclose(got, expit(logit(served) + np.array([1.31, -0.2, 1, 0])), rtol=1e-14)
    assert got[3] == 0.1
    assert shifted(0.2, offsets.total({"carrier": "DL", "origin": "JFK", "x": "y"})) == pytest.approx(got[0])


def test_class_offsets_are_added_to_the_log_probabilities():
    offsets = Offsets.from_dict({"site": {"a": [0.5, 0, -1]}})
    calibrator = Temperature(2).with_offsets(offsets)
    assert (calibrator.classes, calibrator.base.classes) == (3, None)
    served = np.array([[0.2, 0.3, 0.5]] * 2)
    got = shifted(served, row_totals(offsets.table({"site:a": 1}), np.array([[1], [0]])))
    np.testing.assert_allclose(got, softmax(np.log(served) + np.array([[0.5, 0, -1], [0, 0, 0]]), axis=1))


@pytest.mark.parametrize("base", [Platt(0.8, 0.1), Identity()])
def test_a_binary_map_keeps_its_offsets_in_two_columns(base):
    wide = for_width(base.with_offsets(Offsets.from_dict(OFFSETS)), 2)
    got = shifted(wide.apply([[0.7, 0.3]]), wide.offsets.total({"carrier": "DL"})[None])
    assert got[0, 1] == pytest.approx(expit(logit(base.apply_one(0.3)) + 0.31))


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([1], "an object of objects"),
        ({"a": 1}, "an object of objects"),
        ({"a:b": {"c": 1}}, "without a colon"),
        ({"a": {1: 1}}, "must be text"),
        ({"a": {"b": float("nan")}}, "an offset must be a number from -50 to 50"),
        ({"a": {"b": 1, "c": [1, 2]}}, "all be numbers"),
        ({"a": {"b": [1]}}, "a list of 2 to"),
        ({"a": {"b": [1, 2, 3]}}, "each offset of this platt map must be one number"),
        ({str(n): {"b": 1} for n in range(9)}, "up to 8 dimensions"),
    ],
)
def test_bad_offsets_are_refused(offsets, message):
    with pytest.raises(ValueError, match=message):
        from_dict(PLATT | {"offsets": offsets})


def test_a_member_of_an_ensemble_has_no_offsets_of_its_own():
    with pytest.raises(ValueError, match="belong to the whole map"):
        from_dict({"method": "ensemble", "params": {"maps": [PLATT, PLATT | {"offsets": OFFSETS}]}})

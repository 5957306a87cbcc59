"""The published vectors, by the published formulas; and the SQL, on a real engine."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, log_expit, log_softmax, logit, softmax

import calib_core
from calib_core import sql
from calib_core.calibrators import METHODS, Platt

VECTORS = json.loads((Path(__file__).parents[2] / "docs" / "test-vectors.json").read_text())
EPS = 2.0**-52


def clip(values):
    return np.clip(values, EPS, 1 - EPS)


def by_formula(form, z):
    """`z` is a binary logit, or K log-probabilities."""
    at, link = form["params"], softmax if np.ndim(z) else expit
    match form["method"]:
        case "identity" | "temperature":
            return link(z / at.get("temperature", 1))
        case "platt":
            return expit(at["a"] * z + at["b"])
        case "beta":
            return expit(at["a"] * log_expit(z) - at["b"] * log_expit(-z) + at["c"])
        case "isotonic":
            return np.interp(z, at["logits"], at["probabilities"])
        case "vector":
            return softmax(at["scale"] * z + at["bias"])
        case "matrix":
            return softmax(at["matrix"] @ np.maximum(z, np.log(EPS)) + at["bias"])
        case "one_vs_rest":
            logits = np.maximum(z, np.log(EPS)) - np.log(np.maximum(-np.expm1(z), EPS))
            served = clip([by_formula(*each) for each in zip(at["maps"], logits, strict=True)])
            return served / served.sum()
        case "ensemble":
            return np.mean([by_formula(each, z) for each in at["maps"]], axis=0)


def with_offsets(form, served, segments):
    offsets = form.get("offsets", {})
    total = sum(np.array(offsets[name].get(segments.get(name), 0.0)) for name in offsets)
    return clip(softmax(np.log(served) + total) if np.ndim(served) else expit(logit(served) + total))


def by_sql(calibrator, rows, are_logits, names=None, segments=None):
    width = np.size(rows[0])
    names = names or [f"p{at}" for at in range(width)]
    with closing(sqlite3.connect(":memory:")) as engine:
        columns = ", ".join('"' + name.replace('"', '""') + '"' for name in names)
        engine.execute(f"CREATE TABLE rows ({columns})")
        engine.executemany(
            f"INSERT INTO rows VALUES ({','.join('?' * width)})", np.reshape(rows, (-1, width)).tolist()
        )
        for name in calibrator.to_dict().get("offsets", ()):
            engine.execute(f'ALTER TABLE rows ADD COLUMN "{name}" TEXT')
            engine.execute(f'UPDATE rows SET "{name}" = ?', [segments.get(name)])
        if width == 1:
            expression = sql.binary_expression(calibrator, names[0], logit=are_logits)
            return [value for (value,) in engine.execute(f"SELECT {expression} FROM rows")]
        return [
            row[-width:]
            for row in engine.execute(
                sql.classes_query(
                    calibrator,
                    names,
                    "rows",
                    logit=are_logits,
                    materialize=width > 3 or calibrator.method == "one_vs_rest",
                )
            )
        ]


def test_every_method_has_a_vector():
    assert {each["calibrator"]["method"] for each in VECTORS} == set(METHODS)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda each: each["calibrator"]["method"])
def test_the_formula_the_library_and_the_sql_give_the_vectors(vector):
    calibrator = calib_core.from_dict(vector["calibrator"])
    for case in vector["cases"]:
        (kind, value), served, segments = next(iter(case.items())), case["served"], case.get("segments", {})
        z = {
            "score": lambda p: logit(clip(p)),
            "logit": float,
            "scores": lambda p: log_softmax(np.log(clip(p))),
            "logits": log_softmax,
        }[kind](value)
        are_logits = kind.startswith("logit")
        expected = pytest.approx(served, rel=0, abs=1e-9)
        form, columns = vector["calibrator"], {name: [each] for name, each in segments.items()}
        assert with_offsets(form, clip(by_formula(form, z)), segments) == expected
        assert (calibrator.apply_logits if are_logits else calibrator.apply)([value], columns)[0] == expected
        assert by_sql(calibrator, [value], are_logits, segments=segments)[0] == expected


@pytest.mark.parametrize(
    ("method", "classes"),
    [("isotonic", 1), ("ensemble:beta", 1), ("vector", 2), ("matrix", 10), ("one_vs_rest:isotonic", 4)],
)
def test_the_sql_of_a_fitted_map_is_apply(method, classes):
    draw = np.random.default_rng(0)
    logits = draw.normal(0, 3, (2000, max(classes, 2)))
    outcomes, scores = (logits / 2 + draw.gumbel(size=logits.shape)).argmax(axis=1), softmax(logits, axis=1)
    calibrator = calib_core.fit(method, outcomes, scores=scores)
    rows = scores[:50, 1] if classes == 1 else scores[:50]
    assert np.array(by_sql(calibrator, rows, False)) == pytest.approx(calibrator.apply(rows), rel=0, abs=1e-9)


def test_the_values_of_segments_stay_text():
    values = ["O'Hare", "' OR 1 = 1 --", "a\\", "\\' END --", "a\\\\", "007", "7", "사기", ""]
    offsets = {"my shop": {value: 0.1 * (at + 1) for at, value in enumerate(values)}}
    calibrator = calib_core.from_dict({"method": "identity", "offsets": offsets})
    for value, offset in offsets["my shop"].items():
        served = by_sql(calibrator, [0.5, None], False, segments={"my shop": value})
        assert served == [pytest.approx(expit(offset)), None]


def test_a_bad_score_gives_null_and_an_odd_name_stays_a_name():
    names = ['p" FROM rows; --']
    assert by_sql(Platt(1, -0.0), [None, 1.5, 0.5, 1], False, names) == [None, None, 0.5, pytest.approx(1)]
    temperature = calib_core.from_dict(VECTORS[1]["calibrator"])
    assert by_sql(temperature, [[0.5, 0.2, 0.1], [None, 0.5, 0.5]], False) == [(None,) * 3] * 2
    assert by_sql(temperature, [[None, 0.5, 0.5]], True) == [(None,) * 3]

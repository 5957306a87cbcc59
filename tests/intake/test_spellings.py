"""One meaning, written in several ways."""

import uuid

import numpy as np
import pytest

import calib_core
from calibwatch.intake import keys
from calibwatch.intake.batch import EVENT
from scenarios.engine import START, Engine, traffic

UUID = uuid.UUID("c6da58ca-5f9c-42b5-877f-714061e99c43")
SAME = [
    [7, "7", 7.0, "7.0", "7.00", "7.000000000000000000e+00", " 7 "],
    [100000, "1e+05"],
    [12345678, "1.2345678E7"],
    [1700000026899601291, "1700000026899601291.0"],
    [str(UUID), str(UUID).upper(), UUID.hex, UUID.hex.upper(), f"{{{UUID}}}".upper()],
    ["ab" * 32, "AB" * 32],
]
OTHERS = ["007", "7.5", "7.50", "12e45", "ab", "AB", "x" * 32, "X" * 32, "a b", "1.0.0"]


def test_the_spellings_of_an_id_share_a_key_and_nothing_else_does():
    groups = [*SAME, *([each] for each in OTHERS)]
    ids = [each for group in groups for each in group]
    events = np.zeros(len(ids), EVENT)
    assert keys.set_keys(ids, events).rounded == []
    found = iter(events["key_high"].tolist())
    shared = [{next(found) for _ in group} for group in groups]
    assert [len(each) for each in shared] == [1] * len(groups)
    assert len(set().union(*shared)) == len(groups)


@pytest.mark.parametrize(
    "id",
    [1.7000000268996014e18, "1.7000000268996014e+18", "1.23457E+11", "1.23457e+06", "1700000026899601400.0"],
)
def test_an_id_that_has_lost_digits_is_rejected(id):
    rejections = Engine().send([{"id": "a", "outcome": 1}, {"id": id, "outcome": 1}])
    assert {at: "lost digits" in why.reason for at, why in rejections.items()} == {1: True}


def test_ids_that_were_stored_as_written_still_match(monkeypatch):
    engine, ids = Engine(), [str(UUID).upper(), "AB" * 16, "7.0", "x "]
    with monkeypatch.context() as before:
        before.setattr(keys, "plain", str)
        before.setattr(keys, "_respell_hex", lambda data: data[:0])
        engine.send([{"id": each, "score": 0.5} for each in ids])
    engine.restart()
    engine.send([{"id": each, "score": 0.5} for each in [*ids, "8.0"]])
    engine.send([{"id": each, "outcome": 1} for each in [8, *ids]])
    counts = engine.counts()
    assert (counts["pairs"], counts["duplicate"], counts["pending"]) == (5, 4, 0)


def test_the_status_counts_outcomes_that_found_no_prediction():
    engine = Engine()
    engine.send([{"id": "tx-1", "score": 0.5}, {"id": 1, "outcome": 1}, {"id": 2, "outcome": 0}])
    assert "2 outcomes found no prediction" in engine.status()["reason"]


@pytest.mark.parametrize("kind", ["scores", "logits"])
def test_two_scores_make_two_classes_and_either_kind_takes_the_other(kind):
    scores, outcomes = traffic(0, 200)
    columns = np.column_stack([1 - scores, scores])
    forms = [{"score": scores}, {kind: columns if kind == "scores" else np.log(columns)}]
    binary, two = Engine(), Engine()
    for engine, order in ((binary, forms), (two, forms[::-1])):
        for form in order:
            engine.send_columns(outcome=outcomes, **form)
    brier = np.mean((scores - outcomes) ** 2)
    assert (binary.report()["n"], binary.report()["brier"]) == (400, pytest.approx(brier))
    assert (two.report()["n"], two.report()["brier"]) == (400, pytest.approx(2 * brier))
    for engine in (binary, two):
        (warning,) = engine.status()["warnings"]
        assert "positive class's score" in warning


@pytest.mark.parametrize("registered_first", [True, False])
@pytest.mark.parametrize("method", ["platt", "beta", "isotonic", "ensemble:isotonic"])
def test_a_map_fitted_on_two_columns_serves_a_model_of_two_classes(method, registered_first):
    scores, outcomes = traffic(0, 300, shift=1)
    columns, engine = np.column_stack([1 - scores, scores]), Engine()
    fitted = calib_core.fit(method, outcomes, scores=columns)
    if not registered_first:
        engine.send([{"id": 1, "scores": [0.5, 0.5]}])
    engine.command("register", calibrator=fitted.to_dict())
    engine.send_columns(scores=columns, outcome=outcomes)
    engine.restart()
    current = engine.watch().current
    assert (current.version, current.calibrator.classes) == (1, 2)
    assert current.calibrator.apply(columns)[:, 1] == pytest.approx(fitted.apply(scores))
    served = engine.report(view="served")["brier"]
    assert served == pytest.approx(2 * np.mean((fitted.apply(scores) - outcomes) ** 2))


def test_one_hot_outcomes():
    engine = Engine()
    rejections = engine.send(
        [{"scores": [0.7, 0.2, 0.1], "outcome": hot} for hot in ([1, 0, 0], [1, 1, 0], [])]
    )
    assert (engine.report()["brier"], list(rejections)) == (pytest.approx(0.14), [1, 2])


@pytest.mark.parametrize(
    "written",
    [
        *(
            "2023-11-15T00:00:00Z",
            "2023-11-15 00:00:00 UTC",
            "2023-11-15 09:00+09",
            "2023/11/15",
            "15 Nov 2023",
        ),
        *("15/11/2023", "11/15/2023 12:00 AM", "1700006400", 1700006400000, 1700006400000000000),
    ],
)
def test_timestamps_as_files_take_them(written):
    engine = Engine()
    times = [written, "03/04/2023", None, "soon", 202311150000, START - 5]
    rejections = engine.send(
        [{"id": at, "score": 0.5, "timestamp": t} for at, t in enumerate(times)], START + 9
    )
    assert list(rejections) == [1, 3, 4]
    assert engine.model().ledger.columns.rows["time"][:3].tolist() == [START, START + 9, START - 5]


def test_the_status_names_segments_that_look_alike():
    engine = Engine()
    engine.send(
        [{"score": 0.5, "outcome": 1, "segments": {"land": each}} for each in ("Korea", "KOREA", "Peru")]
    )
    (warning,) = engine.status()["warnings"]
    assert warning.endswith("counted apart: 'land:Korea' and 'land:KOREA'.")


@pytest.mark.parametrize(("matched", "is_said"), [(2, True), (150, True), (390, False)])
def test_the_status_counts_outcomes_without_a_prediction_though_some_have_one(matched, is_said):
    engine, (scores, outcomes) = Engine(), traffic(0, 400)
    engine.send_columns(id=list(range(400)), score=scores)
    engine.send_columns(id=[n if n >= 400 - matched else n + 1000 for n in range(400)], outcome=outcomes)
    reason = engine.rest().status()["reason"]
    assert (f"{400 - matched} outcomes found no prediction" in reason) == is_said
    assert not (is_said and "labels_are_unbiased" in reason)

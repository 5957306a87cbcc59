from pathlib import Path

import numpy as np
import pytest

from calibwatch.engine.run_time_settings import checked
from calibwatch.errors import CalibwatchError, ConflictError, NotFoundError
from calibwatch.settings import ModelSettings
from calibwatch.views.predictions import prediction_view
from scenarios.engine import DAY, START, Engine, traffic


def change(engine, **settings):
    return engine.command("settings", settings=checked(settings), actor="ana")


def in_force(engine, model="default"):
    return engine.partition.policies.of(model)


def test_they_lie_over_the_config_for_one_model_until_they_are_reset():
    engine = Engine(tolerance=0.07)
    change(engine, tolerance=0.2, horizon="2d")
    engine.configure(tolerance=0.09, bins=5)
    engine.send([{"score": 0.5, "outcome": 1}])
    engine.command("delete")
    engine.restart()
    assert (in_force(engine).tolerance, in_force(engine).bins) == (0.2, 5)
    assert in_force(engine, "other").tolerance == 0.09
    change(engine, tolerance=None)
    assert (in_force(engine).tolerance, in_force(engine).horizon) == (0.09, 2 * DAY)


def test_they_decide_what_the_engine_does():
    engine, (scores, outcomes) = Engine(), traffic(0, 4000, shift=1.0)
    change(engine, refit="off")
    for model in ("default", "other"):
        engine.send_columns(model=model, score=scores, outcome=outcomes)
    engine.rest()
    assert engine.status()["calibrator_version"] == 0 < engine.status("other")["calibrator_version"]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "at least one"),
        ({"store": "x"}, "'store' is not a setting of a model"),
        ({"tolerance": 2}, "tolerance: .* less than or equal to 1"),
        ({"tolerance": True}, "cannot be true or false"),
        ({"events_per_false_alarm": "inf"}, "finite"),
        ({"bins": []}, "bins: expected a number"),
        ({"max_ids": 2**70}, "max_ids"),
        ({"horizon": "soon"}, "a duration such as"),
        ({"windows": ["1h", "never"]}, "windows: .*'never'"),
    ],
)
def test_a_bad_value_never_reaches_the_log(asked, message):
    with pytest.raises(CalibwatchError, match=message):
        checked(asked)


def test_settings_that_do_not_fit_together_change_nothing():
    engine = Engine(maturity="10d")
    assert "maturity cannot be longer" in str(change(engine, horizon="5d", tolerance=0.2))
    assert in_force(engine) == engine.policies.default


def test_a_config_that_contradicts_them_leaves_the_label_rules_as_they_are():
    engine = Engine()
    change(engine, horizon="5d")
    engine.configure(maturity="10d", tolerance=0.1)
    engine.restart()
    assert (in_force(engine).horizon, in_force(engine).maturity, in_force(engine).tolerance) == (
        5 * DAY,
        0,
        0.1,
    )


def test_classes_can_be_named_but_not_reordered():
    engine = Engine()
    engine.send([{"id": 1, "score": 0.5}])
    assert isinstance(change(engine, classes=["a", "b", "c"]), ConflictError)
    change(engine, classes=["ok", "fraud"])
    assert isinstance(change(engine, classes=["fraud", "ok"]), ConflictError)
    engine.send([{"id": 1, "outcome": "fraud"}])
    assert engine.report()["base_rate"] == 1


@pytest.mark.parametrize(
    ("settings", "fates"),
    [
        ({"horizon": "1d"}, {"expired": 100, "pending": 0}),
        ({"horizon": "1d", "missing_means_negative": True}, {"counted": 100, "pending": 0}),
        ({"missing_means_negative": True}, {"pending": 100}),
        ({"max_ids": 10}, {"expired": 0, "rejected": 0}),
        ({"sample_rate": 0.1}, {"pending": 100}),
    ],
)
def test_what_a_change_does_to_predictions_that_wait(settings, fates):
    engine = Engine()
    engine.send_columns(id=np.arange(100), score=traffic(0, 100)[0])
    engine.tick(START + 2 * DAY)
    change(engine, **settings)
    assert fates.items() <= engine.rest().counts().items()


@pytest.mark.parametrize(
    ("before", "after"), [({"maturity": "9d"}, {"maturity": 0}), ({}, {"labels_are_unbiased": True})]
)
def test_a_change_releases_pairs_that_were_held(before, after):
    engine, (scores, outcomes) = Engine(**before), traffic(0, 200)
    engine.send_columns(id=np.arange(200), score=scores)
    engine.send_columns(id=np.arange(100, 200), outcome=outcomes[100:])
    assert engine.rest().status()["judged"] == 0
    change(engine, **after)
    engine.send_columns(id=np.arange(100 * bool(before) + 1), outcome=outcomes[: 100 * bool(before) + 1])
    assert engine.rest().rest().status()["judged"] >= 100


def test_the_manual_says_what_each_does_to_rows_in_flight():
    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    table = manual.split("rows in flight |\n")[1].split("\n\n")[0]
    rows = [line.split("|")[1:-1] for line in table.splitlines()]
    explained = "".join(cells[0] for cells in rows if len(cells) == 4 and cells[3].strip())
    assert [name for name in ModelSettings.model_fields if f"`{name}`" not in explained] == []


@pytest.mark.parametrize(
    "extreme",
    [
        {"windows": ["9" * 30 + "w", "last_999999999", "1s"], "window_memory_mb": 1e300},
        {"windows": ["9" * 400 + "w"], "window_memory_mb": 1e-300},
        {"horizon": 1, "maturity": 1, "sample_rate": 1e-300, "max_ids": 1, "max_segments": 0},
        {"horizon": "3650d", "maturity": "3650d", "missing_means_negative": True},
        {"tolerance": 0, "events_per_false_alarm": 1e308, "time_per_false_alarm": 0},
        {"refit_methods": ["matrix"], "tolerance": 1},
    ],
)
def test_no_value_that_is_taken_can_stop_the_engine(extreme):
    engine, (scores, outcomes) = Engine(), traffic(0, 2000, shift=2)
    engine.send_columns(id=np.arange(2000), score=scores, outcome=outcomes)
    for name, value in extreme.items():
        try:
            change(engine, **{name: value})
        except CalibwatchError:
            continue
    engine.send_columns(at=START + 100, id=np.arange(2000, 4000), score=scores, outcome=outcomes)
    engine.rest().restart()
    assert engine.counts()["received"] == 4000
    assert engine.report(in_force(engine).windows[0])["n"] >= 0


def test_an_id_tells_which_version_served_it():
    engine, uuid = Engine(horizon="1d"), "0a1b2c3d-0000-4000-8000-00000000abcd"
    engine.send_columns(id=np.arange(5000), score=traffic(0, 5000)[0])
    engine.command("register", calibrator={"method": "platt", "params": {"a": 1, "b": np.log(3).item()}})
    engine.send([{"id": uuid, "logit": 0}, {"id": uuid, "model_version": "new", "score": 0.3}])
    engine.send([{"id": "stale", "score": 0.5, "calibrator_version": 0}, {"id": uuid, "outcome": 1}])
    engine.send([{"id": "alone", "outcome": 1}])
    engine.restart()

    def look_up(asked):
        found = prediction_view("default", engine.model(), None, asked)["predictions"]
        return [
            (p["model_version"], p["calibrator_version"], round(p["served"], 9), p["outcome"]) for p in found
        ]

    assert look_up(uuid.upper()) == [(None, 1, 0.75, 1), ("new", 0, 0.3, 1)]
    assert look_up("stale") == [(None, 0, 0.5, None)]
    assert [look_up(str(n))[0][2] for n in range(200)] == pytest.approx(traffic(0, 5000)[0][:200], abs=1e-9)
    for asked in ("alone", "never"):
        with pytest.raises(NotFoundError, match="remembers no prediction"):
            look_up(asked)
    engine.tick(START + 2 * DAY)
    with pytest.raises(NotFoundError):
        look_up("stale")

import numpy as np
import pytest

from calibwatch.formats.codec import encode
from calibwatch.views.history import version_view
from calibwatch.views.plain import with_dates
from scenarios.engine import Engine, traffic
from scenarios.late_labels import late_events, play
from tests.support.status import up_to_rounding


def decisions(engine):
    watch = engine.watch()
    return [version_view(each) for each in watch.versions], with_dates(watch.incidents + watch.decisions)


@pytest.mark.parametrize(
    "pattern", ["negatives first", "one in a thousand lost", "0 now, 1 at the chargeback"]
)
def test_the_same_log_gives_the_same_decisions_however_it_is_read(pattern):
    events = late_events(pattern, seed=1, size=30_000, shift=0.8)
    first = play(Engine(), events)
    assert first.watch().current.version > 0
    random = np.random.default_rng(0)
    for cuts in ([], np.sort(random.choice(len(first.log), 25))):
        again = Engine()
        for part in np.split(np.arange(len(first.log)), cuts):
            again.read([first.log[place] for place in part])
            again.restart()
        again.now = first.now
        assert decisions(again) == decisions(first)
        assert again.status() == up_to_rounding(first.status())
        assert again.report(view="served")["brier"] == pytest.approx(
            first.report(view="served")["brier"], abs=1e-12
        )


def test_what_is_served_does_not_depend_on_how_old_events_are_cut_into_requests():
    scores, outcomes = traffic(2, 8000, shift=0.8)
    engines = {size: Engine() for size in (8000, 137)}
    for size, engine in engines.items():
        for start in range(0, 8000, size):
            rows = np.arange(start, min(start + size, 8000))
            segments = {"parity": rows % 2, "third": rows % 3}
            pairs = {"score": scores[rows], "outcome": outcomes[rows], "timestamp": 60.0 * rows}
            engine.send_columns(id=rows, segments=segments, **pairs)
    whole, cut = engines.values()
    assert decisions(whole) == decisions(cut)
    assert whole.report(view="served")["log_loss"] == pytest.approx(
        cut.report(view="served")["log_loss"], abs=1e-12
    )
    assert whole.report(view="served")["log_loss"] < whole.report()["log_loss"] - 0.02


def test_a_repeated_record_is_taken_once_even_across_a_restart():
    engine = Engine()
    engine.send([{"score": 0.5, "outcome": 1}])
    engine.command("register", calibrator={"method": "temperature", "params": {"temperature": 2}})
    engine.restart()
    engine.read(engine.log)
    assert (engine.counts()["received"], engine.watch().current.version) == (1, 1)


def test_a_checkpoint_writes_only_what_changed():
    engine, (scores, outcomes) = Engine(), traffic(0, 200_000)
    engine.send_columns(id=np.arange(200_000), score=scores)
    engine.send([{"model": "idle", "score": 0.5, "outcome": 1}])
    whole = sum(map(len, engine.save().values()))
    engine.send_columns(id=np.arange(0, 200_000, 1000), outcome=outcomes[::1000])
    changes = engine.save()
    assert sum(len(value or b"") for value in changes.values()) < whole / 20
    assert not any("idle" in key for key in changes)


def test_deleting_a_model_leaves_nothing_in_the_store():
    engine = Engine()
    engine.send([{"id": 1, "score": 0.5, "outcome": 1}])
    engine.save()
    engine.command("delete")
    engine.save()
    assert list(engine.stored) == ["partition"]


def test_segments_that_begin_midway_do_not_make_decisions_depend_on_the_reads():
    engine, (scores, outcomes) = Engine(), traffic(0, 6000, shift=0.1)
    engine.send_columns(score=scores[:3000], outcome=outcomes[:3000])
    engine.send_columns(score=scores[3000:], outcome=outcomes[3000:], segments={"shop": ["a", "b"] * 1500})
    at_once = Engine()
    at_once.read(engine.log)
    assert encode(at_once.watch()) == encode(engine.watch())


@pytest.mark.parametrize("first_score", [{"score": 0.5}, {"scores": [0.5, 0.5]}, {"scores": [0.2, 0.3, 0.5]}])
def test_the_first_score_does_not_change_what_a_rollback_serves(first_score):
    engine = Engine()
    for temperature in (2, 3):
        engine.command(
            "register", calibrator={"method": "temperature", "params": {"temperature": temperature}}
        )
    engine.command("rollback")
    history = [version_view(each) for each in engine.watch().versions]
    engine.send([first_score])
    assert [version_view(each) for each in engine.watch().versions] == history
    engine.command("rollback")
    assert (engine.watch().current.version, engine.watch().current.calibrator.method) == (4, "identity")

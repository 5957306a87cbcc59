import numpy as np

from calibwatch.api.gauges import Gauges
from calibwatch.engine.junk import IDLE_SECONDS
from calibwatch.engine.model import MAX_MODEL_VERSIONS
from calibwatch.intake.schema import MAX_SEGMENT_DIMENSIONS
from calibwatch.views.reports import segments_view
from scenarios.engine import START, Engine

LATER = START + IDLE_SECONDS + 1


def pairs(count, **fields):
    return [{"score": 0.5, "outcome": number % 2, **fields} for number in range(count)]


def metrics(engine):
    gauges = Gauges(engine.now)
    gauges.add("default", engine.model(), engine.policies.default)
    return b"".join(gauges.text()).decode()


def test_idle_junk_segments_give_way_and_leave_nothing_to_their_heirs():
    engine = Engine(max_segments=4)
    engine.send([{"id": n, "score": 0.9, "segments": {"shop": f"junk{n}"}} for n in range(2)])
    engine.send(pairs(2, segments={"shop": "junk2"}) + pairs(30, segments={"shop": "old"}))
    engine.send(pairs(2, segments={"shop": "new"}))
    engine.tick(LATER - 10)
    assert len(engine.status()["segments"]) == 4
    assert 'calibwatch_overflowed{model="default",limit="segments"} 1' in metrics(engine)
    engine.restart()
    engine.tick(LATER)
    engine.restart()
    assert (engine.status()["segments"], engine.status()["segments_overflowed"]) == (["shop:old"], False)
    for name in ("new", "newer", "newest"):
        engine.send(pairs(6, segments={"shop": name}))
    engine.send([{"id": number, "outcome": 1} for number in range(2)])
    model = engine.model()
    view = segments_view(model, model.model_versions[""], engine.policies.default, LATER, "all", "raw")
    found = {each["segment"]: each["n"] for each in view["segments"]}
    assert found == {"shop:old": 30, "shop:new": 6, "shop:newer": 6, "shop:newest": 6}
    assert 'segment="shop:old"} 30' in metrics(engine)
    assert engine.report()["n"] == 54


def test_small_segments_stay_while_there_is_room():
    engine = Engine()
    engine.send(pairs(2, segments={"shop": "rare"}))
    engine.tick(LATER)
    assert engine.status()["segments"] == ["shop:rare"]


def test_junk_dimensions_give_way():
    engine = Engine()
    engine.send([pairs(1, segments={f"junk{n}": "x"})[0] for n in range(MAX_SEGMENT_DIMENSIONS + 1)])
    engine.tick(LATER)
    engine.send(pairs(4, segments={"shop": "a"}))
    assert engine.report(segment="shop:a")["n"] == 4


def test_a_stored_segment_whose_events_were_never_counted_is_judged_by_its_pairs():
    engine = Engine(max_segments=1)
    engine.send(pairs(30, segments={"shop": "old"}) + pairs(2, segments={"shop": "new"}))
    engine.model().segments.young = {"shop:old": (0, int(START))}
    engine.tick(LATER)
    assert engine.report(segment="shop:old")["n"] == 30
    assert not engine.partition.needs_tick(LATER + 100)


def test_idle_junk_model_versions_give_way():
    engine, junk = Engine(), [f"junk{number}" for number in range(MAX_MODEL_VERSIONS - 2)]
    engine.send(pairs(30, model_version="used"))
    engine.command(
        "register", model_version="mapped", calibrator={"method": "platt", "params": {"a": 1, "b": 1}}
    )
    engine.send_columns(id=np.arange(len(junk)), score=np.full(len(junk), 0.5), model_version=junk)
    engine.send(pairs(2, model_version="new"))
    assert engine.counts()["rejected"] == 2
    assert 'calibwatch_overflowed{model="default",limit="model_versions"} 1' in metrics(engine)
    engine.tick(LATER)
    engine.send(pairs(4, model_version="new"))
    assert engine.report(version="new")["n"] == 4
    assert {"used", "mapped"} <= engine.model().model_versions.keys()


def test_rejected_events_take_no_place():
    engine = Engine(max_segments=1)
    engine.send(pairs(2))
    named = {"model_version": "junk", "segments": {"shop": "junk"}}
    engine.send([{"score": 7, **named}, {"scores": [0.2, 0.3, 0.5], **named}])
    assert engine.counts()["rejected"] == 2
    assert (list(engine.model().model_versions), engine.status()["segments"]) == ([""], [])

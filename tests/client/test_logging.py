import asyncio
import math
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pytest

from calibwatch.client import Client
from calibwatch.errors import CalibwatchError
from scenarios.programs import wait_until


class Unprintable:
    def __repr__(self):
        raise RuntimeError("no")


def test_each_kind_of_event_arrives_with_its_fields(stub, client):
    fraud, digits = client.model("fraud", "v2"), client.model("digits")
    fraud.log_prediction("a", 0.25, segments={"country": "KR"}, weight=2, calibrator_version=3, timestamp=5)
    fraud.log_prediction("b", logit=-2, expects_outcome=False, timestamp=datetime(1970, 1, 1, 1, tzinfo=UTC))
    fraud.log_outcome("a", True, timestamp=datetime.fromisoformat("1970-01-01T00:01"))
    digits.log_prediction(None, scores=[0.5, 0.25, 0.25], outcome="cat", timestamp=7)
    assert client.flush(30)
    line = {"model": "fraud", "model_version": "v2"}
    assert stub.events() == [
        line
        | {
            "id": "a",
            "timestamp": 5,
            "score": 0.25,
            "calibrator_version": 3,
            "weight": 2,
            "segments.country": "KR",
        },
        line | {"id": "b", "timestamp": 3600, "logit": -2, "calibrator_version": 0, "expects_outcome": False},
        {"model": "fraud", "id": "a", "timestamp": 60, "outcome": 1},
        {
            "model": "digits",
            "timestamp": 7,
            "outcome": "cat",
            "scores": [0.5, 0.25, 0.25],
            "calibrator_version": 0,
        },
    ]


def test_an_event_is_what_it_was_when_logged(stub, client):
    logits, segments = np.array([1.0, 2.0], dtype=np.float32), {"country": "KR"}
    before = time.time()
    client.model("m").serve("a", logits=logits, segments=segments)
    after = time.time()
    logits[0], segments["country"] = 9, "FR"
    assert client.flush(30)
    (event,) = stub.events()
    assert before <= event["timestamp"] <= after
    assert (event["logits"], event["segments.country"]) == ([1, 2], "KR")


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"score": np.float32(0.25)}, {"score": 0.25}),
        ({"score": np.array([0.25])}, {"score": 0.25}),
        ({"score": Decimal("0.25")}, {"score": 0.25}),
        ({"id": np.int64(7)}, {"id": "7"}),
        ({"id": 7.0}, {"id": "7"}),
        ({"id": 2**70}, {"id": str(2**70)}),
        ({"id": np.str_("서울")}, {"id": "서울"}),
        ({"id": uuid.UUID(int=1)}, {"id": "00000000-0000-0000-0000-000000000001"}),
        ({"outcome": np.True_}, {"outcome": 1}),
        ({"outcome": np.float64(0)}, {"outcome": 0}),
        ({"outcome": -1}, {"outcome": -1}),
        ({"timestamp": np.datetime64(1500, "ms").astype("datetime64[ns]")}, {"timestamp": 1.5}),
        ({"segments": {"tier": np.int8(2), "new": True}}, {"segments.tier": "2", "segments.new": "true"}),
        ({"segments": {"country": math.nan, "city": None}}, {"score": 0.5}),
    ],
)
def test_values_from_numpy_and_databases_are_understood(stub, client, given, sent):
    client.model("m").log_prediction(**{"id": "a", "score": 0.5} | given)
    assert client.flush(30)
    assert stub.events()[0].items() >= sent.items()


BAD = [
    *({"score": each} for each in (math.nan, math.inf, 1.0001, -1, "high", None, [0.1, 0.9], 10**400)),
    *({"id": each} for each in (None, math.nan, 2.0**60, b"a", Unprintable(), "\ud800", ("a", 1), 10**5000)),
    *({"weight": each} for each in (math.nan, "heavy", Unprintable())),
    *({"segments": each} for each in ("KR", {"a": Unprintable()}, {"a": "\ud800"}, {"a": np.ones(3)})),
    *({"score": None, "scores": each} for each in ([0.5, 0.6], [1.0], [[0.5, 0.5]], [math.nan, 1], "ab")),
    {"score": None, "logit": math.nan},
    {"score": None, "logits": [0, [1]]},
    {"segments": {"prompt": "x" * 513}},
    {"logit": 1},
    {"expects_outcome": np.ones(2)},
]


def test_a_bad_value_raises_nothing_and_costs_only_its_own_event(stub, client):
    model = client.model("m")
    for number, bad in enumerate(BAD):
        model.serve(**{"id": "bad", "score": 0.5} | bad)
        model.log_prediction(**{"id": "bad", "score": 0.5} | bad)
        model.serve(number, 0.5)
        assert client.stats().invalid == 2 * (number + 1), number
    for outcome in (math.nan, 0.5, 2**70, None, Unprintable()):
        model.log_outcome("bad", outcome)
    model.log_outcome(None, 1)
    model.log_outcome("bad", 1, timestamp=math.nan)
    assert client.flush(30)
    assert stub.ids() == [str(number) for number in range(len(BAD))]
    assert client.stats().invalid == 2 * len(BAD) + 7
    assert client.stats().last_problem == "invalid: timestamp must be finite, got nan"


def test_events_go_out_without_a_flush(stub):
    with Client(stub.url, send_interval_seconds=0.01) as client:
        client.model("m").serve("a", 0.5)
        assert wait_until(stub.ids) == ["a"]


def test_threads_and_tasks_lose_nothing_and_keep_their_order(stub, client):
    model = client.model("m")

    async def task(name):
        for number in range(1500):
            model.serve(f"{name}:{number}", 0.5)
            await asyncio.sleep(0)

    async def tasks(thread):
        await asyncio.gather(task(f"{thread}a"), task(f"{thread}b"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda thread: asyncio.run(tasks(thread)), range(4)))
    assert client.flush(60)
    seen = {}
    for name, number in (each.split(":") for each in stub.ids()):
        seen.setdefault(name, []).append(int(number))
    assert list(seen.values()) == [list(range(1500))] * 8
    assert client.stats().accepted == 12_000


@pytest.mark.parametrize(
    "settings",
    [{"url": "localhost:8750"}, {"token": "a\nb"}, {"max_buffer_mb": 0}, {"send_interval_seconds": 0}],
)
def test_settings_that_can_never_work_are_refused_at_once(stub, settings):
    with pytest.raises(CalibwatchError):
        Client(**{"url": stub.url} | settings)

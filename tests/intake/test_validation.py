import json
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibwatch.errors import CalibwatchError, TooLargeError
from calibwatch.intake.decode import decode_columns, decode_events, decode_messages
from calibwatch.intake.schema import FIELD_TYPES, MAX_EVENTS_PER_MESSAGE
from calibwatch.intake.validate import Rules, event_text, validate
from calibwatch.settings import ModelSettings, Policies
from scenarios.engine import START, Engine

GOOD = {"id": "good", "score": 0.25, "outcome": 1}
NAMED = Policies(overrides={"named": ModelSettings(classes=["ok", "fraud"])})


def check(columns, policies=NAMED, **rules):
    return validate(columns, Rules(policies, 5, 300, {})._replace(**rules), START)


def as_array(events):
    return decode_events(json.dumps(events).encode())


def as_lines(events):
    return decode_events("\r\n\n".join(map(json.dumps, events)).encode("utf-8-sig"))


def as_columns(events):
    names = {name for event in events for name in event} - {"segments"}
    columns = {name: [event.get(name) for event in events] for name in names}
    dimensions = {name for event in events for name in event.get("segments", {})}
    columns["segments"] = {
        name: [event.get("segments", {}).get(name) for event in events] for name in dimensions
    }
    return decode_columns(json.dumps(columns).encode())


def as_messages(events):
    return decode_messages([json.dumps(event).encode() for event in events], 1 << 20)[0]


WAYS_IN = [as_array, as_lines, as_columns, as_messages]


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"score": float("nan")}, "probability from 0 to 1, got nan"),
        ({"score": 1.0001}, "got 1.0001"),
        ({"score": "0.5"}, "$.score"),
        ({"score": True}, "$.score"),
        ({"score": None, "logit": float("inf")}, "finite"),
        ({"logit": 0.5}, "only one of"),
        ({"score": None, "scores": [0.5, 0.4]}, "sum to 1"),
        ({"score": None, "scores": [1.5, -0.5]}, "each of scores"),
        ({"score": None, "scores": [1]}, "2 to 2000 values"),
        ({"score": None, "logits": [0] * 2001}, "2 to 2000 values"),
        ({"score": None, "scores": [0.5, 0.5]}, "one score per event, not 2"),
        ({"outcome": 2}, "not a class of this model"),
        ({"outcome": 0.5}, "not 0, 1"),
        ({"outcome": -1}, "not 0, 1"),
        ({"outcome": 10**30}, "not 0, 1"),
        ({"outcome": "fraud"}, "classes = "),
        ({"model": "named", "score": None, "scores": [0.5, 0.3, 0.2]}, "declares 2 classes"),
        ({"outcome": "Fraud", "model": "named"}, 'not among the model\'s classes ["ok","fraud"]'),
        ({"outcome": None, "id": None}, "needs an id"),
        ({"outcome": None, "score": None}, "needs an outcome"),
        ({"timestamp": START * 1000 + 301_000}, "in the future"),
        ({"timestamp": float("nan")}, "not a time"),
        ({"timestamp": "yesterday"}, "2024-03-25T12:00:00Z"),
        ({"weight": 0}, "weight must be"),
        ({"model": "x" * 201}, "longer than 200"),
        ({"model": ""}, "cannot be empty"),
        ({"model_version": "a\tb"}, "control character"),
        ({"segments": {"a:b": "c"}}, "colon"),
        ({"segments": dict.fromkeys("abcdefghi", "x")}, "more than 8"),
        ({"segments": {"a": {"b": 1}}}, "$.segments"),
    ],
)
def test_a_bad_event_is_rejected_alone_with_its_reason(way_in, change, reason):
    columns = way_in([GOOD, GOOD | change, GOOD | {"score": 0.75}])
    batch, rejections = check(columns)
    assert list(rejections) == [1]
    assert reason in rejections[1].reason
    assert batch.values.tolist() == [0.25, 0.75]
    assert event_text(columns, 1).startswith("{")


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_labels_times_and_ids_mean_the_same_however_they_are_written(way_in):
    times = ["2020-05-01T12:00:00Z", "2020-05-01T21:00:00+09:00", "2020-05-01T12:00:00", 1588334400]
    labels, ids = ["fraud", True, 1, 1.0], [7, "7", 7, "7"]
    events = [
        {"model": "named", "id": i, "outcome": y, "timestamp": t}
        for i, y, t in zip(ids, labels, times, strict=True)
    ]
    batch, rejections = check(way_in(events))
    assert not rejections
    assert len(set(batch.events.tolist())) == 1
    assert batch.events["time"][0] == datetime(2020, 5, 1, 12, tzinfo=UTC).timestamp()
    assert batch.events["outcome"][0] == 1


def test_declared_names_that_are_numbers_are_not_taken_for_indexes():
    policies = Policies(default=ModelSettings(classes=["1", "2", "3"]))
    batch, rejections = check(as_array([{"id": 1, "outcome": label} for label in (1, "3", 0)]), policies)
    assert (batch.events["outcome"][:2].tolist(), list(rejections)) == ([0, 2], [2])


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_true_and_false_name_the_classes_of_those_names(way_in):
    policies = Policies(default=ModelSettings(classes=["True", "False", "unsure"]))
    events = [{"id": 1, "outcome": label} for label in (True, 1, False, 0, "true", "unsure")]
    assert check(way_in(events), policies).batch.events["outcome"].tolist() == [0, 1, 1, 0, 0, 2]


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_a_segment_is_named_the_same_whatever_shares_its_batch(way_in):
    batch, _ = check(way_in([GOOD | {"segments": {"new": value}} for value in (True, 1, 1.0, 0, False)]))
    names = [batch.names["segments"][place] for place in batch.events["segments"]]
    assert names == ["new:true", "new:1", "new:1", "new:0", "new:false"]


def test_redis_fields_are_read_from_text():
    plain = {"id": "007", "score": "0.25", "outcome": "true", "timestamp": "1588334400"}
    nested = {"model": "k", "scores": "[0.5, 0.5]", "outcome": "1", "segments": '{"a": "b"}', "weight": ""}
    expected = [GOOD | {"id": "007", "timestamp": 1588334400}]
    assert check(decode_messages([plain], 99)[0]).batch.events == check(as_array(expected)).batch.events
    columns, sizes = decode_messages([plain, nested, {"score": "high"}, b"\xff{", b"x" * 100, b" "], 99)
    batch, rejections = check(columns)
    assert (sizes, list(rejections), batch.values.tolist()) == (
        [1, 1, 1, 1, 1, 0],
        [2, 3, 4],
        [0.25, 0.5, 0.5],
    )
    assert batch.names["segments"] == ["", "a:b"]


def test_a_broken_or_deeply_nested_line_costs_only_itself():
    good = json.dumps(GOOD).encode()
    deep = b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    _, rejections = check(decode_events(b"\n".join([good, b'{"id": ', deep, b"7", good])))
    assert list(rejections) == [1, 2, 3]


@pytest.mark.parametrize(
    "last", [GOOD, GOOD | {"weight": 2}, GOOD | {"other": 1}, GOOD | {"score": "high"}, {"logit": 1, "id": 1}]
)
def test_a_long_message_reads_as_its_events_do_one_by_one(last):
    usual = {
        "model": "m",
        "model_version": 2,
        "timestamp": START,
        "segments": {"a": 1},
        "calibrator_version": 0,
    }
    events = [*(GOOD | usual | {"id": number} for number in range(100)), last]
    in_two = decode_messages([json.dumps(part).encode() for part in (events[:-1], [last])], 1 << 20)[0]
    assert as_array(events) == as_lines(events) == in_two == as_messages(events)


def test_limits_on_models_and_events():
    batch, rejections = check(
        as_array([GOOD | {"model": name} for name in "abcd"]), widths=dict.fromkeys("axyz", 1)
    )
    assert (list(rejections), batch.names["model"]) == ([2, 3], ["a", "b", "", ""])
    with pytest.raises(TooLargeError):
        decode_events(b"{}\n" * (MAX_EVENTS_PER_MESSAGE + 1))
    with pytest.raises(CalibwatchError, match="columns of one length"):
        decode_columns(b'{"score": [0.5, 0.5], "outcome": [1]}')


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
anything = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
changes = st.dictionaries(st.sampled_from(sorted(FIELD_TYPES)), anything, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(changes, min_size=1, max_size=5))
def test_any_events_are_accounted_for_and_leave_a_sound_report(changed):
    events = [GOOD] + [GOOD | {"id": number} | change for number, change in enumerate(changed)]
    by_array, by_lines = check(as_array(events)), check(as_lines(events))
    assert by_array.rejections.keys() == by_lines.rejections.keys()
    assert np.array_equal(by_array.batch.values, by_lines.batch.values)
    engine = Engine()
    engine.take(as_array(events))
    engine.restart()
    assert engine.counts()["counted"] >= 1
    assert 0 <= engine.report()["brier"] <= 1


@settings(derandomize=True, deadline=None, max_examples=500, database=None)
@given(st.binary(max_size=8), st.integers(0, 60))
def test_damaged_bytes_are_refused_or_rejected_and_never_crash(noise, place):
    for decode, whole in (
        (decode_events, [GOOD]),
        (decode_columns, {"score": [0.5], "outcome": [1], "id": [1]}),
    ):
        body = json.dumps(whole).encode()
        try:
            columns = decode(body[:place] + noise + body[place + 1 :])
        except CalibwatchError:
            continue
        assert len(check(columns).batch) == columns.size

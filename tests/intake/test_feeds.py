"""Feeds that keep field names of their own."""

import json

import pytest

from calibwatch.errors import CalibwatchError
from calibwatch.intake.feeds import Feed, MappedFeed
from calibwatch.intake.mapping import FeedSettings
from calibwatch.intake.validate import Rules, validate
from calibwatch.settings import Policies, load_settings
from scenarios.engine import START
from scenarios.programs import wait_until

FIELDS = {
    "id": "request.id",
    "score": "out.p[1]",
    "timestamp": "ts",
    "segments": {"land": "request.geo.land"},
}
FEED = MappedFeed("scores", FeedSettings(fields=FIELDS | {"weight": ""}, constants={"model": "fraud"}))
FOREIGN = {
    "request": {"id": 7, "geo": {"land": "KR"}, "features": [1, 2]},
    "out": {"p": [0.75, 0.25]},
    "ts": "2023-11-15 00:00:00 UTC",
    "weight": 60.4,
    "logit": "unused",
    "model_version": "v2",
}
PLAIN = {"model": "fraud", "model_version": "v2", "id": 7, "score": 0.25, "timestamp": START}
PLAIN["segments"] = {"land": "KR"}


def checked(columns):
    batch, rejections = validate(columns, Rules(Policies(), 5, 300, {}), START + 9)
    return batch.events.tolist(), batch.values.tolist(), batch.names, rejections


@pytest.mark.parametrize(
    "message",
    [
        json.dumps(FOREIGN).encode(),
        json.dumps([FOREIGN], indent=1).encode(),
        json.dumps(FOREIGN | {"other": float("nan")}).encode(),
        json.dumps(FOREIGN | {"request": json.dumps(FOREIGN["request"])}).encode(),
        {name: each if isinstance(each, str) else json.dumps(each) for name, each in FOREIGN.items()},
        {
            "request.id": "7",
            "out.p[1]": "0.25",
            "request.geo.land": "KR",
            "ts": "1700006400",
            "model_version": "v2",
        },
    ],
    ids=["object", "array", "NaN", "JSON in text", "Redis fields", "flat keys with dots"],
)
def test_a_mapped_message_is_the_plain_one(message):
    columns, sizes = FEED.messages([message], 1 << 20)
    assert (checked(columns), sizes) == (checked(Feed().events(json.dumps(PLAIN).encode())), [1])


@pytest.mark.parametrize(
    "bad",
    ["{", "3", '{"request": 5}', '{"out": {"p": [1]}}', '{"request": {"id": {}}, "out": {"p": [0, "x"]}}'],
)
def test_a_bad_message_costs_only_itself(bad):
    lines = [json.dumps(FOREIGN), bad, json.dumps(FOREIGN)]
    for columns in (FEED.events("\n".join(lines).encode()), FEED.messages([*map(str.encode, lines)], 999)[0]):
        _, values, _, rejections = checked(columns)
        assert (values, list(rejections)) == ([0.25, 0.25], [1])


@pytest.mark.parametrize(
    ("event", "named"),
    [
        ({"model_name": "m", "ts": 1}, ["model_name", "ts"]),
        ({"model": "m", "meta": {"eventTime": 1}}, ["eventTime"]),
        ({"model": "m", "timestamp": 1, "ts": 1, "modelName": "m"}, []),
        ({"model": None, "timestamp": None, "model_version": "1", "segments": {"time": "night"}}, []),
    ],
)
def test_near_misses_are_named(event, named):
    warnings = Feed().events(json.dumps(event | {"score": 0.5}).encode()).warnings
    assert [each.split("'")[1] for each in warnings] == named


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('fields.scoer = "p"', "'scoer' is not among"),
        ('constants.weight = "heavy"', "the constant weight"),
        ('fields.model = "m"\nconstants.model = "m"', "both"),
    ],
)
def test_a_wrong_mapping_stops_the_start(tmp_path, line, cause):
    (tmp_path / "config").write_text(f"[feeds.scores]\n{line}")
    with pytest.raises(CalibwatchError, match=cause):
        load_settings(tmp_path / "config")


def test_named_feeds_over_http_and_a_warning_that_outlasts_a_restart(service):
    live = service(
        """
        [feeds.scores]
        fields = { model = "model_name", id = "tx.id", score = "tx.p", timestamp = "ts" }
        day_first = true
        [feeds.chargebacks]
        fields.id = "order"
        constants = { model = "fraud", outcome = 1 }
        """
    )

    def post(feed, event):
        return live.http.post("/v1/events", params={"feed": feed}, json=event).status_code

    assert post("scores", {"model_name": "fraud", "tx": {"id": 7, "p": 0.75}, "ts": "03/04/2024"}) == 202
    assert post("chargebacks", {"order": "7.0"}) == 202
    assert post("typo", {"order": 7}) == 404
    assert post("", {"model_name": "fraud", "score": 0.5, "outcome": 1}) == 202
    wait_until(lambda: live.get("/v1/models/fraud/report")["brier"] == 0.0625)
    assert live.http.post("/v1/models/fraud/apply", json={"scores": [[0.25, 0.75]]}).json()["served"] == [
        [0.25, 0.75]
    ]
    live.stop()
    assert "give no model but have 'model_name'" in live.start().get("/v1/models/default")["warnings"][0]
    assert live.get("/v1/models/fraud")["warnings"] == []

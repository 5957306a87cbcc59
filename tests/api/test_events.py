import gzip
import json
import time

import pytest

from scenarios.programs import wait_until

JSON = {"Content-Type": "application/json"}


def test_accepted_events_are_visible_at_once_and_rejected_ones_are_kept(live, model):
    events = [{"model": model, "score": 0.5, "outcome": 1} for _ in range(10_000)]
    events[77]["score"] = float("nan")
    response = live.http.post("/v1/events", content=json.dumps(events), headers=JSON)
    reason = "score must be a probability from 0 to 1, got nan"
    assert response.status_code == 202
    assert response.json() == {"accepted": 9999, "rejected": [{"index": 77, "reason": reason}]}
    counts = live.get(f"/v1/models/{model}")["counts"]
    assert (counts["received"], counts["counted"], counts["rejected"]) == (10_000, 9999, 1)
    letter = live.get("/v1/dead-letters", limit=1)["dead_letters"][0]
    assert (letter["model"], letter["reason"]) == (model, reason)


def test_422_when_none_is_accepted_including_a_wrong_shape_right_after_the_first(live, model):
    live.send({"model": model, "scores": [0.5, 0.3, 0.2], "outcome": 2})
    response = live.http.post("/v1/events", json={"model": model, "score": 0.5, "outcome": 1})
    assert (response.status_code, response.json()["accepted"]) == (422, 0)


def test_a_retry_with_the_same_key_counts_once_and_another_body_is_not_lost(live, model):
    for outcome in (1, 1, 0):
        pair = {"model": model, "score": 0.5, "outcome": outcome}
        assert live.http.post("/v1/events", json=pair, headers={"Idempotency-Key": "k"}).status_code == 202
    assert live.get(f"/v1/models/{model}/report")["n"] == 2


def test_gzip_lines(live, model):
    lines = gzip.compress(f'{{"model":"{model}","score":0.5,"outcome":1}}\n'.encode() * 3)
    headers = {"Content-Type": "application/x-ndjson", "Content-Encoding": "gzip"}
    assert live.http.post("/v1/events", content=lines, headers=headers).json()["accepted"] == 3


@pytest.mark.parametrize(
    ("body", "headers", "status", "detail"),
    [
        (b" " * (3 << 20), JSON, 413, "max_body_mb=2"),
        (gzip.compress(b" " * (50 << 20)), JSON | {"Content-Encoding": "gzip"}, 413, "max_body_mb=2"),
        (b"{}", JSON | {"Content-Encoding": "gzip"}, 422, "not valid gzip"),
        (b"{}", JSON | {"Content-Encoding": "br"}, 415, "Content-Encoding"),
        (b"{}", {"Content-Type": "text/plain"}, 415, "application/json"),
        (b'[\n{"score": 0.5,\n', JSON, 422, "not valid JSON"),
    ],
    ids=range(6),
)
def test_a_body_that_cannot_be_used_is_refused_whole(live, body, headers, status, detail):
    response = live.http.post("/v1/events", content=body, headers=headers)
    assert response.status_code == status
    assert detail in response.json()["detail"]


def test_a_retry_takes_what_was_rejected_before_and_nothing_twice(live, model):
    pair = {"model": model, "score": 0.5, "outcome": 1}
    events = [pair, pair | {"timestamp": time.time() + 302}]

    def accepted():
        return live.http.post("/v1/events", json=events, headers={"Idempotency-Key": "k"}).json()["accepted"]

    wait_until(lambda: accepted() == 2, interval=0.3)
    assert (accepted(), live.get(f"/v1/models/{model}/report")["n"]) == (2, 2)

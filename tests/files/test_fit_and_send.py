import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from calibwatch.cli import sending
from calibwatch.files import batches
from scenarios.programs import free_port, wait_until


def overconfident(rows=5000):
    draw = np.random.default_rng(0)
    logits = draw.normal(0, 3, rows)
    return pl.DataFrame({"logit": logits, "outcome": draw.random(rows) < expit(logits / 2)})


def test_fit_finds_the_map_and_prefers_the_simplest(run, save):
    result = run("fit", save(overconfident().write_csv()))
    fitted = json.loads(result.out)
    assert (fitted["method"], fitted["params"]) == (
        "temperature",
        {"temperature": pytest.approx(2, abs=0.15)},
    )
    assert "held-out" in result.err


@pytest.mark.parametrize(
    ("content", "method", "cause"),
    [
        ("logit,outcome\n" + "2,1\n2,0\n2,0\n2,0\n-2,1\n-2,1\n-2,1\n-2,0\n", "platt", "ranking"),
        ("score,outcome\n" + "0.9,0\n0.1,1\n" * 40 + "0.9,1\n0.1,0\n" * 9, "auto", "ranking"),
        ("score,outcome\n0.2,1\n0.7,1\n", "auto", "class"),
        ("score,outcome\n0.2,0\n0.7,1\n", "plat", "must be one of"),
    ],
)
def test_fit_writes_no_harmful_map(run, save, tmp_path, content, method, cause):
    result = run("fit", save(content), "--method", method, "--out", tmp_path / "map.json")
    assert (result.code, cause in result.err, (tmp_path / "map.json").exists()) == (1, True, False)


def test_labels_that_are_numbers_are_not_read_twice(run, save, service):
    live = service('classes = ["1", "2"]')
    path = save("score,outcome\n0.8,2\n0.3,1\n0.6,2\n")
    assert "accepted 3 events" in run("send", path, "--url", live.url, "--classes", "1,2").out
    assert live.get("/v1/models/default/report")["brier"] == pytest.approx(0.29 / 3)
    swapped = run("send", path, "--url", live.url, "--classes", "2,1")
    assert (swapped.code, '["1","2"], in that order' in swapped.err) == (1, True)


def test_a_file_goes_into_the_service_and_its_fitted_map_is_served(run, save, service, tmp_path):
    live = service()
    table = overconfident().with_columns(id=pl.int_range(pl.len()), land=pl.lit("KR"))
    table = table.with_columns(timestamp=1_700_000_000 - pl.col("id"))
    halves = pl.concat([table.drop("outcome"), table.select("id", "outcome")], how="diagonal")
    path = save(halves.write_csv() + "0.5,late,KR,2999-01-01,\n")

    result = run("send", path, "--url", live.url, "--model-name", "m", "--segment", "land")
    assert "accepted 10,000 events" in result.out
    assert "line 10002: " in result.err
    wait_until(lambda: live.get("/v1/models/m")["counts"]["pairs"] == 5000)
    seen = live.get("/v1/models/m/report", window="all", view="raw", segment="land:KR")
    assert seen["brier"] == pytest.approx(json.loads(run("report", path, "--json").out)["brier"], abs=1e-9)

    run("fit", path, "--out", tmp_path / "map.json")
    fitted = json.loads((tmp_path / "map.json").read_text())
    live.http.put("/v1/models/m/calibrator", json=fitted).raise_for_status()
    assert live.get("/v1/models/m/calibrator")["params"] == fitted["params"]

    mixed = '{"model":"k","scores":[0.7,0.2,0.1],"outcome":0}\n{"model":"b","score":0.5,"outcome":1}\n'
    assert "accepted 2 events" in run("send", save(mixed), "--url", live.url).out


@pytest.fixture
def busy_service(monkeypatch):
    """Answers each POST with the next of ``statuses``, which no real service can be made to do on cue."""
    monkeypatch.setattr(sending, "RETRY_PAUSES_SECONDS", (0, 0))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, {})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.append((self.headers["Idempotency-Key"], body))
            status = server.statuses.pop(0) if server.statuses else 202
            self.answer(status, {"accepted": len(body["score"]), "rejected": []} if status == 202 else {})

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_send_retries_with_the_same_key_and_goes_oldest_first(run, save, busy_service, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_BYTES", 400)
    busy_service.statuses = [429, 503]
    path = save("score,timestamp\n" + "".join(f"0.5,{time}\n" for time in range(100, 0, -1)))
    assert "accepted 100 events" in run("send", path, "--url", busy_service.url).out
    first, second, *stored = busy_service.posts
    assert first == second == stored[0]
    assert len({key for key, _ in stored}) == len(stored) > 1
    assert [time for _, body in stored for time in body["timestamp"]] == list(range(1, 101))


def test_send_gives_up_and_says_how_far_it_came(run, save, busy_service, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_BYTES", 1)
    busy_service.statuses = [202, 503, 503, 503]
    result = run("send", save("score\n0.1\n0.2\n0.3\n"), "--url", busy_service.url)
    assert (result.code, "stopped after 1 of 3 rows" in result.err) == (1, True)


def test_send_without_a_service_fails_at_once(run, save):
    result = run("send", save("score\n0.1\n"), "--url", f"http://127.0.0.1:{free_port()}")
    assert (result.code, "calibwatch serve" in result.err) == (1, True)


def test_fit_gives_offsets_to_the_segments_that_differ(run, save):
    draw = np.random.default_rng(0)
    logits, shops = draw.normal(0, 1.5, 9000), draw.choice(["7", "b", None], 9000)
    outcomes = draw.random(9000) < expit(logits + 0.8 * (shops == "7") - 0.8 * (shops == "b"))
    path = save(pl.DataFrame({"logit": logits, "outcome": outcomes, "shop": shops.tolist()}).write_csv())
    result = run("fit", path, "--calibrate-by", "shop", "--method", "identity")
    assert json.loads(result.out)["offsets"] == {"shop": pytest.approx({"7": 0.8, "b": -0.8}, abs=0.12)}
    assert "Of 2 segments, 2 have offsets" in result.err
    assert "no column 'store'" in run("fit", path, "--calibrate-by", "store").err

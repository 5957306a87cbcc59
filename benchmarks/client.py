"""What the Python client costs a model server: ``python -m benchmarks.client``.

The client talks to a real service, so the calls compete with its sender thread as they would in production.
"Calling thread" is the CPU time on the request path. "Whole process" adds encoding and sending.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import table
from calib_core import fit
from calibwatch.client import Client
from scenarios.service import Service

CALLS = 20_000
ROUNDS = 7
CLASSES = 10


def measure(client, call, values):
    """Microseconds a call in each round: in the calling thread, and in the whole process."""
    in_thread, in_process = [], []
    for _ in range(ROUNDS):
        ids = [f"{time.time_ns()}-{number}" for number in range(len(values))]
        process_began, thread_began = time.process_time(), time.thread_time()
        for id, value in zip(ids, values, strict=True):
            call(id, value)
        in_thread.append(time.thread_time() - thread_began)
        client.flush(300)
        in_process.append(time.process_time() - process_began)
    return 1e6 * np.array([in_thread, in_process]) / len(values)


def with_map(service, client, method, scores, outcomes):
    calibrator = fit(method, outcomes, scores=scores)
    service.http.put(f"/v1/models/{method}/calibrator", json=calibrator.to_dict()).raise_for_status()
    model = client.model(method)
    assert model.wait_for_calibrator(60)
    assert model.calibrator_version == 1
    return model


def cases(service, client):
    random = np.random.default_rng(0)
    scores = random.random(CALLS)
    outcomes = (random.random(CALLS) < scores**2).astype(int)
    rows = random.dirichlet(np.ones(CLASSES), CALLS // 10)
    platt, isotonic = (with_map(service, client, each, scores, outcomes) for each in ("platt", "isotonic"))
    vector = with_map(service, client, "vector", rows, random.multinomial(1, rows).argmax(axis=1))
    floats, segments = scores.tolist(), {"country": "KR", "device": "phone"}
    offsets = {"country": {f"c{n}": n / 1000 for n in range(500)} | {"KR": 0.3}, "device": {"phone": -0.1}}
    form = {"method": "platt", "params": {"a": 0.9, "b": 0.1}, "offsets": offsets}
    service.http.put("/v1/models/shops/calibrator", json=form).raise_for_status()
    shops = client.model("shops")
    assert shops.wait_for_calibrator(60)
    return [
        ("`calibrate`, Platt", lambda _, score: platt.calibrate(score), floats),
        ("`calibrate`, isotonic", lambda _, score: isotonic.calibrate(score), floats),
        ("`log_prediction`", platt.log_prediction, floats),
        ("`log_outcome`", platt.log_outcome, outcomes.tolist()),
        ("`serve`, which calibrates and logs", platt.serve, floats),
        ("`serve`, a numpy float32", platt.serve, list(scores.astype(np.float32))),
        ("`serve`, a logit", lambda id, logit: platt.serve(id, logit=logit), floats[: CALLS // 10]),
        ("`serve`, two segments", lambda id, score: platt.serve(id, score, segments=segments), floats),
        ("The same with 500 offsets", lambda id, score: shops.serve(id, score, segments=segments), floats),
        (f"`serve`, {CLASSES} classes", lambda id, row: vector.serve(id, scores=row), list(rows)),
    ]


def main():
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Path(folder), max_segments=1000)
        try:
            with Client(service.start().url) as client:
                table.head("Microseconds a call", "Calling thread", "Whole process")
                for name, call, values in cases(service, client):
                    table.row(name, *map(table.spread, measure(client, call, values)))
                stats = client.stats()
                assert stats.accepted
                assert not stats.dropped + stats.invalid + stats.rejected, stats
        finally:
            service.close()


if __name__ == "__main__":
    main()

"""A fixed run of traffic, and what must be true at its end whatever went wrong on the way."""

import time
from contextlib import suppress

import httpx
import numpy as np
import pytest

from scenarios.engine import START, Engine, traffic
from scenarios.programs import wait_until

MODELS = ("a", "b", "c", "d", "e", "f")


def bodies(rounds, size=400):
    """Batches for drifting models: predictions, their outcomes a round later, and pairs without ids.

    Each round has a timestamp of its own, in the past. Deliveries of such labels are cut by their timestamps,
    so the result does not depend on how fast they are sent, or on how long a fault holds them up.
    """
    for turn in range(rounds):
        models = np.resize(MODELS[:-1], size).tolist()
        for lag, field in enumerate(("score", "outcome")):
            if (number := turn - lag) >= 0:
                values = traffic(number, size, shift=1.2 * (number // 30 % 2 == 0))[lag]
                ids = list(range(number * size, (number + 1) * size))
                yield {
                    "model": models,
                    "id": ids,
                    field: values.tolist(),
                    "timestamp": [START + number] * size,
                }
        scores, outcomes = traffic(10**6 + turn, 100, shift=-1)
        yield {
            "model": "f",
            "score": [*scores, 2],
            "outcome": [*outcomes.tolist(), 1],
            "timestamp": [START + turn] * 101,
        }


def _essence(status, raw, served, versions, of_served):
    return {
        "counts": status["counts"],
        "figures": pytest.approx([raw["n"], raw["brier"], served[of_served]], abs=1e-9),
        "versions": [(each["version"], each["params"]) for each in versions],
    }


def undisturbed(sent, of_served="brier"):
    engine = Engine()
    for body in sent:
        engine.send_columns(at=time.time(), **body)
    engine.rest()
    result = {}
    for name in MODELS:
        versions = engine.model(name).model_versions[""].watch.versions
        maps = [{"version": each.version, "params": each.calibrator.params} for each in versions]
        reports = (engine.report(view=view, name=name) for view in ("raw", "served"))
        result[name] = _essence(engine.status(name), *reports, maps, of_served)
    assert any(len(each["versions"]) > 1 for each in result.values())
    return result


def assert_same_as_undisturbed(get, sent, *, by_stream=False):
    """``get(path, **params)`` asks the service. Counts are right at once, the rest once labels pause.

    Predictions that wait in a stream's backlog were served before its labels made any refit. So a fault
    rightly changes which version they count under, though not how many there are.
    """
    of_served = "n" if by_stream else "brier"

    def found(path):
        reports = (get(f"{path}/report", view=view) for view in ("raw", "served"))
        essence = _essence(get(path), *reports, get(f"{path}/calibrators")["versions"], of_served)
        return essence | {"figures": essence["figures"].expected}, get(f"{path}/calibrator")["version"]

    for name, essence in undisturbed(sent, of_served).items():
        path, expected = f"/v1/models/{name}", (essence, essence["versions"][-1][0])
        assert get(path)["counts"] == essence["counts"]
        with suppress(TimeoutError):
            wait_until(lambda path=path, expected=expected: found(path) == expected, interval=0.25)
        assert found(path) == expected


def insist(services, method, path, **request):
    """Try the services in turn until one answers for good, as a client behind a load balancer would."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        for service in list(services):
            try:
                response = service.http.request(method, path, timeout=5, **request)
            except httpx.TransportError:
                continue
            if response.status_code not in (429, 503):
                return response.raise_for_status().json()
            assert response.headers["Retry-After"]
        time.sleep(0.05)
    raise TimeoutError(f"{method} {path}")


def deliver(services, sent, first=0):
    for number, body in enumerate(sent, first):
        insist(services, "POST", "/v1/batches", json=body, headers={"Idempotency-Key": str(number)})


def asking(*services):
    return lambda path, **params: insist(services, "GET", path, params=params)

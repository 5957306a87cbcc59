"""Models in every state that a store can hold, for a release to write and later ones to open."""

import numpy as np

from scenarios.engine import START, traffic

CONFIG = """
horizon = "3650d"
windows = ["last_1000", "all"]
checkpoint_interval = "1h"
partitions = 4
[models.segmented]
refit = "off"
[models.proposing]
refit = "approve"
[models.approved_in_log]
refit = "approve"
"""
BETA = {"method": "beta", "params": {"a": 1.2, "b": 0.8, "c": 0.1}}
PLATT = {"method": "platt", "params": {"a": 0.9, "b": 0.2}}

# These get no event after the checkpoint, or only what any release decides alike.
SETTLED = [
    ("refitted", "v1"),
    ("refitted", "v2"),
    ("recovered", ""),
    ("segmented", ""),
    ("proposing", ""),
    ("registered", ""),
    ("classes", ""),
    ("steered_in_log", ""),
    ("remade_in_log", ""),
]
# These got versions after the checkpoint that another release cannot work out again.
REFITTED_IN_LOG = [("refitted_in_log", ""), ("approved_in_log", ""), ("overruled_in_log", "")]

_STATUS = ("classes", "calibrator_version", "method", "pinned", "segments", "alarm", "drifting_segments")
_COUNTS = ("received", "counted", "pending", "duplicate", "rejected", "corrections", "pairs")
_MEASURES = ("n", "brier", "ece", "log_loss", "base_rate")
_VERSION = ("version", "method", "params", "at", "source", "reason", "fitted_on", "evidence")
_INCIDENT = ("kind", "at", "changed_at", "cleared_at", "reason", "direction", "size", "segment")


def send_pairs(service, model, first, size, shift=0.0, **more):
    scores, outcomes = traffic(first, size, shift=shift)
    ids = np.arange(first, first + size)
    service.send_columns(model=model, id=ids, timestamp=START + ids, score=scores, outcome=outcomes, **more)


def steer(service, model, action, **body):
    return service.http.post(f"/v1/models/{model}/{action}", json=body).raise_for_status().json()


def register(service, model, calibrator):
    return service.http.put(f"/v1/models/{model}/calibrator", json=calibrator).raise_for_status().json()


def fill(service):
    """Leaves a checkpoint, and after it a log with every kind of record."""
    halves = {"segments": {"half": ["a", "b"] * 1500}, "weight": [1, 1, 2] * 1000}
    send_pairs(service, "refitted", 0, 3000, 1.2, model_version="v1", **halves)
    send_pairs(service, "refitted", 3000, 300, model_version="v2")
    scores, outcomes = traffic(0, 7000, shift=1.5)
    service.send_columns(model="recovered", score=scores, outcome=outcomes)
    shops = ["odd"] + ["usual"] * 19
    send_pairs(service, "segmented", 0, 2500, np.tile([4] + [0] * 19, 125), segments={"shop": shops * 125})
    for model in ("proposing", "approved_in_log"):
        send_pairs(service, model, 0, 1500, 1.5)
    register(service, "registered", BETA | {"reason": "fitted offline"})
    steer(service, "registered", "pin")
    for model in ("registered", "steered_in_log", "remade_in_log", "refitted_in_log", "overruled_in_log"):
        send_pairs(service, model, 0, 100)
    register(service, "remade_in_log", BETA)
    rows = np.random.default_rng(0).dirichlet([1] * 3, 1500)
    service.send_columns(model="classes", scores=rows, outcome=np.arange(1500) % 3)
    service.send([{"model": "refitted", "model_version": "v1", "id": "waits", "score": s} for s in (0.3, 7)])
    service.send({"model": "classes", "id": "waits", "logits": [1, 2, 3]})
    service.get("/v1/models")
    service.stop()

    service.settings["tolerance"] = 0.06
    service.start()
    for model in ("refitted_in_log", "overruled_in_log"):
        send_pairs(service, model, 100, 1500, 1.5)
    send_pairs(service, "refitted_in_log", 1600, 1500, -1.5)
    register(service, "overruled_in_log", BETA)
    steer(service, "overruled_in_log", "pin")
    steer(service, "approved_in_log", "approve")
    register(service, "steered_in_log", BETA)
    register(service, "steered_in_log", PLATT)
    steer(service, "steered_in_log", "pin", version=1)
    service.http.delete("/v1/models/remade_in_log").raise_for_status()
    service.send({"model": "remade_in_log", "id": 1, "scores": [0.2, 0.3, 0.5], "outcome": 1})
    service.send({"model": "registered", "id": "waits", "score": 0.6, "calibrator_version": 1})


def finish(service):
    """Outcomes for stored predictions, and a correction: the ids' hashes must still match."""
    service.send([{"model": model, "id": "waits", "outcome": 1} for model in ("refitted", "registered")])
    service.send({"model": "classes", "id": "waits", "outcome": 2})
    service.send({"model": "registered", "id": 1, "outcome": 1 - int(traffic(0, 100)[1][1])})


def answers(get):
    """What must never change, whatever a later release adds to its answers."""
    return {f"{model}/{version}": _about(get, model, version) for model, version in SETTLED + REFITTED_IN_LOG}


def _about(get, model, version):
    def ask(about, **query):
        return get(f"/v1/models/{model}{about}", model_version=version, **query)

    def only(names, answer):
        return answer and {name: answer[name] for name in names}

    status = ask("")
    windows = [{}, {"window": "last_1000"}, *({"segment": each} for each in status["segments"])]
    return {
        "status": only(_STATUS, status) | only(_COUNTS, status["counts"]),
        "raw": [only(_MEASURES, ask("/report", **query)) for query in windows],
        "served": only(_MEASURES, ask("/report", view="served")),
        "calibrator": only(_VERSION, ask("/calibrator")),
        "versions": [only(_VERSION, each) for each in ask("/calibrators")["versions"]],
        "proposal": only(("method", "params"), status["awaiting_approval"]),
        "incidents": [only(_INCIDENT, each) for each in ask("/incidents")["incidents"]],
        "decisions": [only(("at", "action", "reason"), each) for each in ask("/decisions")["decisions"]],
    }

"""``format-1.backup`` was written by 0.1.0, and ``format-1.json`` is what that release answered about it."""

from tests.formats.fixtures import approximately, recorded, restore

MODELS = {"binary": "v1", "classes": ""}


def answers(service):
    """What must never change, whatever a later release adds to its answers."""
    result = {}
    for model, version in MODELS.items():
        path = f"/v1/models/{model}"
        counts = service.get(path, model_version=version)["counts"]
        reports = [
            service.get(f"{path}/report", model_version=version, **query)
            for query in ({}, {"view": "served"}, {"window": "last_10000"}, {"segment": "half:b"})
        ]
        result[model] = {
            "counts": [counts[name] for name in ("received", "counted", "pending", "duplicate", "rejected")],
            "reports": [[each[name] for name in ("n", "brier", "ece", "log_loss")] for each in reports],
            "versions": [
                [each[name] for name in ("version", "method", "params", "at")]
                for each in service.get(f"{path}/calibrators", model_version=version)["versions"]
            ],
            "incidents": [
                each["at"] for each in service.get(f"{path}/incidents", model_version=version)["incidents"]
            ],
        }
    return result


def finish(service):
    """Outcomes for stored predictions, and a correction: the ids' hashes must still match."""
    service.send([{"model": "binary", "id": name, "outcome": 1} for name in ("waits", "in the log", 1)])
    service.send({"model": "classes", "id": "waits", "outcome": 2})


def test_it_opens_whole_and_carries_on(service, tmp_path):
    restore("format-1", f"sqlite:///{tmp_path}/calibwatch.db")
    expected = recorded("format-1")
    running = service()
    assert answers(running) == approximately(expected["stored"])
    finish(running)
    assert answers(running) == approximately(expected["finished"])

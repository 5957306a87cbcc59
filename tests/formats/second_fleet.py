"""Beside the fleet, models with what format 2 was the first to store."""

import numpy as np

from scenarios.engine import DAY, START, traffic

SETTINGS = {"calibrate_by": ["shop"], "thresholds": [0.5], "reason": "shops differ"}


def fill(service):
    service.send({"model": "by_shop", "id": "waits", "score": 0.4, "amount": 5, "segments": {"shop": "odd"}})
    service.http.patch("/v1/models/by_shop/settings", json=SETTINGS).raise_for_status()
    scores, outcomes = traffic(0, 3000, shift=np.tile([2, 0, 0], 1000))
    columns = {"score": scores, "outcome": outcomes, "timestamp": START + np.arange(3000) * DAY / 1000}
    shops = {"shop": ["odd", "usual", "other"] * 1000}
    service.send_columns(model="by_shop", amount=np.arange(3000), segments=shops, **columns)
    service.get("/v1/models/by_shop")


def answers(get):
    def ask(about, *names, **query):
        answer = get(f"/v1/models/by_shop{about}", **query)
        return {name: answer[name] for name in names}

    return {
        "calibrator": ask("/calibrator", "version", "params", "offsets"),
        "status": ask("", "phase", "offsets_gain"),
        "served": ask("/report", "n", "log_loss", "thresholds", "money", view="served"),
        "one day": ask("/report", "n", "log_loss", **{"from": "2023-11-16", "to": "2023-11-17"}),
        "settings": {
            name: get("/v1/models/by_shop/settings")["settings"][name]
            for name in ("calibrate_by", "thresholds")
        },
        "audit": [[each["action"], each["reason"]] for each in get("/v1/audit", model="by_shop")["entries"]],
    }

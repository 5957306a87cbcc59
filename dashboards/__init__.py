"""The Grafana dashboards, as code. ``python -m dashboards`` writes them to ``dashboards/json``."""

import json
from pathlib import Path

from dashboards import fleet, health, model

FOLDER = Path(__file__).parent / "json"


def rendered() -> dict[Path, str]:
    dashboards = (fleet.DASHBOARD, model.DASHBOARD, health.DASHBOARD)
    return {FOLDER / f"{each['uid']}.json": json.dumps(each, indent=2) + "\n" for each in dashboards}

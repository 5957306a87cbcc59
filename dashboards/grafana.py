"""The few parts of Grafana's dashboard JSON that these dashboards use."""

from string import ascii_uppercase
from typing import Any

Json = dict[str, Any]

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_COLUMNS = 24


def dashboard(uid: str, title: str, rows: list[list[Json]], variables=(), annotations=()) -> Json:
    """The panels of a row share its width equally."""
    panels, top = [], 0
    for row in rows:
        width = GRID_COLUMNS // len(row)
        height = 4 if row[0]["type"] == "stat" else 9
        for column, panel in enumerate(row):
            place = {"x": column * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place, **panel})
        top += height
    common = [
        {"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"},
        variable("job", "label_values(calibwatch_partitions, job)"),
        variable("namespace", 'label_values(calibwatch_partitions{job="$job"}, namespace)'),
    ]
    return {
        "id": None,
        "uid": uid,
        "title": title,
        "tags": ["calibwatch"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "links": [{"type": "dashboards", "tags": ["calibwatch"], "keepTime": True, "includeVars": True}],
        "templating": {"list": [*common, *variables]},
        "annotations": {"list": list(annotations)},
        "panels": panels,
    }


def variable(name: str, query: str, default: str | None = None, **more: Any) -> Json:
    chosen = {"current": {"text": default, "value": default}} if default else {}
    common = {"type": "query", "datasource": DATASOURCE, "refresh": 2, "sort": 1}
    return {"name": name, "query": query, **common, **chosen, **more}


def annotation(name: str, query: str, title: str, colour: str) -> Json:
    common = {"datasource": DATASOURCE, "enable": True}
    return {"name": name, "expr": query, "titleFormat": title, "iconColor": colour, **common}


def stat(title: str, description: str, query: str, *, unit="short", bad_from=None, words=()) -> Json:
    """``words`` name the values 0, 1, and so on."""
    steps = [{"color": "green" if bad_from else "text", "value": None}]
    if bad_from:
        steps.append({"color": "red", "value": bad_from})
    names = {str(value): {"text": word} for value, word in enumerate(words)}
    defaults = {
        "unit": unit,
        "thresholds": {"mode": "absolute", "steps": steps},
        "mappings": [{"type": "value", "options": names}] if words else [],
    }
    options = {"graphMode": "none", "reduceOptions": {"calcs": ["lastNotNull"]}}
    return _panel("stat", title, description, [{"expr": query, "instant": True}], defaults, options=options)


def graph(title: str, description: str, queries: dict[str, str], *, unit="short", **limits: float) -> Json:
    """``queries`` maps each legend to its query."""
    targets = [{"expr": query, "legendFormat": legend} for legend, query in queries.items()]
    return _panel("timeseries", title, description, targets, {"unit": unit, **limits})


def table(title: str, description: str, columns: dict[str, str], *, sort_by=None, link=None, row=()) -> Json:
    """``columns`` maps each heading to a query. Rows with the same labels are joined.

    Prometheus leaves out an empty label, and Grafana joins only on the labels that every column has. So if
    one can be empty, ``row`` names them all, and they are put together in a hidden label that never is.
    """
    if row:
        labels = ", ".join(f'"{label}"' for label in row)
        columns = {name: f'label_join({query}, "row", "\\t", {labels})' for name, query in columns.items()}
    options = {"sortBy": [{"displayName": sort_by, "desc": True}] if sort_by else []}
    defaults = {"links": [{"title": "Open", "url": link}] if link else []}
    more = {
        "options": options,
        "transformations": _joined(columns, hidden=["Time", "row"] if row else ["Time"]),
    }
    return _panel("table", title, description, _table_targets(columns), defaults, **more)


def curve(title: str, description: str, columns: dict[str, str], *, joined_on: str) -> Json:
    """The other columns plotted against the first. The axes end with the data, which may all be near 0."""
    across = next(iter(columns))
    in_order = {"id": "sortBy", "options": {"sort": [{"field": across}]}}
    transformations = [*_joined(columns, hidden=["Time", joined_on]), in_order]
    defaults = {"min": 0, "custom": {"showPoints": "always", "pointSize": 6}}
    more = {"options": {"xField": across}, "transformations": transformations}
    return _panel("trend", title, description, _table_targets(columns), defaults, **more)


def bars(title: str, description: str, query: str, legend: str) -> Json:
    target = {"expr": query, "legendFormat": legend, "instant": True}
    defaults = {"unit": "short", "min": 0, "color": {"mode": "fixed", "fixedColor": "blue"}}
    options = {"orientation": "vertical", "displayMode": "basic"}
    return _panel("bargauge", title, description, [target], defaults, options=options)


def _panel(kind: str, title: str, description: str, targets: list[Json], defaults: Json, **more: Any) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": DATASOURCE,
        "targets": [{"refId": ascii_uppercase[number], **target} for number, target in enumerate(targets)],
        "fieldConfig": {"defaults": defaults, "overrides": []},
        **more,
    }


def _table_targets(columns: dict[str, str]) -> list[Json]:
    return [{"expr": query, "instant": True, "format": "table"} for query in columns.values()]


def _joined(columns: dict[str, str], hidden: list[str]) -> list[Json]:
    """Grafana calls the value column ``Value`` for one query, and ``Value #A`` and so on for several."""
    names = ["Value"] if len(columns) == 1 else [f"Value #{letter}" for letter in ascii_uppercase]
    renamed = dict(zip(names, columns, strict=False))
    organize = {"excludeByName": dict.fromkeys(hidden, True), "renameByName": renamed}
    return [{"id": "merge", "options": {}}, {"id": "organize", "options": organize}]

"""The documents. Every value passes through Jinja's escaping, so users' names stay text."""

from collections.abc import Sequence
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader

from calibwatch.pages import formats, plots
from calibwatch.pages.measures import Findings, measures
from calibwatch.pages.plots import Json

REFRESH_SECONDS = 10
_STATES_WORST_FIRST = ("retrain", "drifting", "suspect", "waiting", "valid")
_FLAGS = ("drifting_segments", "awaiting_approval", "early_warning", "score_shift")
_CLASSES_SHOWN = 12


def _link(status: Json, window: str | None = None) -> str:
    query = {"model": status["model"], "model_version": status["model_version"], "window": window}
    return "/?" + urlencode({name: value for name, value in query.items() if value is not None})


_templates = Environment(
    loader=PackageLoader("calibwatch.pages"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals.update(link=_link, plots=plots)
_templates.filters.update(
    figure=formats.figure,
    percent=formats.percent,
    score_range=formats.score_range,
    thousands=formats.count,
    moment=formats.moment,
    parameters=formats.parameters,
    delay_summary=formats.delay_summary,
)


def fleet_page(statuses: list[Json], problems: Sequence[Json] = ()) -> str:
    """All models, worst first, from the ``models`` and ``problems`` of ``GET /v1/models``."""

    def urgency(status: Json) -> tuple[bool, int, bool, str, str]:
        rank = _STATES_WORST_FIRST.index(status["state"])
        flagged = any(map(status.get, _FLAGS))
        return rank > 1 and not flagged, rank, not flagged, status["model"], status["model_version"] or ""

    totals = {state: sum(each["state"] == state for each in statuses) for state in _STATES_WORST_FIRST}
    return _templates.get_template("fleet.html").render(
        statuses=sorted(statuses, key=urgency),
        totals=totals,
        problems=problems,
        refresh_seconds=REFRESH_SECONDS,
    )


def model_page(
    *,
    status: Json,
    window: str,
    raw: Json,
    served: Json,
    history: Json,
    versions: Json,
    incidents: Json,
    segments: Json,
) -> str:
    """One model, from the answers of the calls that these arguments are named after."""
    worst_first = sorted(segments["segments"], key=lambda each: (not each["alarm"], -_excess_error(each)))
    return _templates.get_template("model.html").render(
        status=status,
        window=window,
        views={"raw": raw, "served": served},
        history=plots.history(history["points"], versions["versions"], incidents["incidents"]),
        versions=sorted(versions["versions"], key=lambda each: -each["version"]),
        incidents=sorted(incidents["incidents"], key=lambda each: -formats.seconds(each["at"])),
        segments={each["segment"]: each for each in worst_first},
        classes=_worst_classes(served if served["n"] else raw),
        refresh_seconds=REFRESH_SECONDS,
    )


def report_page(
    *, title: str, report: Json, findings: Findings, histogram: Sequence[Json], by: str | None
) -> str:
    """An audit of one file. ``histogram`` has finer bins than the report's."""
    return _templates.get_template("report.html").render(
        title=title,
        report=report,
        findings=findings,
        histogram=histogram,
        by=by,
        measures=measures(report),
        classes=_worst_classes(report),
    )


def notebook_view(report: Json) -> str:
    """A report of the library, as a piece of a notebook's page."""
    return _templates.get_template("notebook.html").render(report=report, measures=measures(report))


def _excess_error(report: Json) -> float:
    """ECE beyond what chance explains; ranking by ECE alone would put the smallest groups first."""
    return float((report["ece"] or 0) - (report.get("ece_noise_floor") or 0))


def _worst_classes(report: Json) -> list[int]:
    classes = report.get("classes") or []
    return sorted(sorted(range(len(classes)), key=lambda at: -_excess_error(classes[at]))[:_CLASSES_SHOWN])

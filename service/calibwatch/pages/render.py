"""The documents. Every value passes through Jinja's escaping, so users' names stay text."""

import base64
import hashlib
import shlex
from collections.abc import Mapping, Sequence
from importlib.resources import files

from jinja2 import Environment, PackageLoader

from calibwatch.pages import formats, plots, stakes
from calibwatch.pages.measures import Findings, compared, measures
from calibwatch.pages.place import Place, subject_arguments
from calibwatch.pages.plots import Json

REFRESH_SECONDS = 10
_STATES_WORST_FIRST = ("retrain", "drifting", "suspect", "waiting", "valid")
_FLAGS = ("drifting_segments", "awaiting_approval", "early_warning", "score_shift")
_CLASSES_SHOWN = 12
_ERROR_HEADINGS = {401: "Sign in", 403: "Not allowed", 404: "Not found", 503: "Not available now"}
_SCRIPT = files(__package__).joinpath("templates/refresh.js").read_text(encoding="utf-8")
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
POLICY = (
    f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; connect-src 'self'; form-action 'self'; "
    "style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)

_templates = Environment(
    loader=PackageLoader("calibwatch.pages"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals.update(plots=plots, stakes=stakes, compared=compared, script=_SCRIPT)
_templates.filters.update(
    figure=formats.figure,
    percent=formats.percent,
    score_range=formats.score_range,
    thousands=formats.count,
    moment=formats.moment,
    parameters=formats.parameters,
    flips_in_words=stakes.flips_in_words,
    sum_of_money=stakes.sum_of_money,
    offset=formats.offset,
    offset_count=formats.offset_count,
    offsets_in_words=formats.offsets_in_words,
    delay_summary=formats.delay_summary,
    signed=formats.signed,
    gain=formats.gain,
    evidence=formats.evidence,
    quote=shlex.quote,
    subject_arguments=subject_arguments,
)


def fleet_page(
    place: Place, statuses: list[Json], complete: bool, problems: Sequence[Json], rejected: Sequence[Json]
) -> str:
    """The models that fit the filter, worst first, each with its versions together."""

    def urgency(status: Json) -> tuple[bool, int, bool, str, str]:
        rank = _STATES_WORST_FIRST.index(status["state"])
        flagged = any(map(status.get, _FLAGS))
        is_calm = status["state"] in ("waiting", "valid") and not flagged
        return is_calm, rank, not flagged, status["model"], status["model_version"] or ""

    models: dict[str, list[Json]] = {}
    part, state = place.query.get("q", "").strip().casefold(), place.query.get("state")
    for status in sorted(statuses, key=urgency):
        name = (
            f"{status['model']} @ {status['model_version']}" if status["model_version"] else status["model"]
        )
        if part in name.casefold() and state in (None, status["state"]):
            models.setdefault(status["model"], []).append(status)
    return _served(
        "fleet.html",
        place,
        statuses=statuses,
        models=list(models.values()),
        totals={state: sum(each["state"] == state for each in statuses) for state in _STATES_WORST_FIRST},
        complete=complete,
        problems=problems,
        rejected=rejected,
    )


def model_page(
    place: Place,
    status: Json,
    siblings: list[Json],
    problems: Sequence[Json],
    rejected: Sequence[Json],
    answers: Mapping[str, Json],
) -> str:
    """One model version. ``answers`` are the API's, by call or by view; a model with no scores has few."""

    def listed(call: str, key: str | None = None) -> list[Json]:
        return list(answers[call][key or call]) if call in answers else []

    versions, segment = listed("calibrators", "versions"), place.query.get("segment")
    incidents = [each for each in listed("incidents") if segment in (None, each["segment"])]
    segments = sorted(
        listed("segments"), key=lambda each: (not each["alarm"], -_excess_error(each) * each["n"] ** 0.5)
    )
    views = {view: answers[view] for view in ("raw", "served") if view in answers}
    by_number = {each["version"]: each for each in versions}
    current = by_number.get(status["calibrator_version"], {"params": {}})
    dimension, _, value = (segment or "").partition(":")
    return _served(
        "model.html",
        place,
        status=status,
        siblings=sorted(siblings, key=lambda each: each["last_prediction_at"] or "", reverse=True),
        problems=problems,
        rejected=rejected,
        views=views,
        comparison=answers.get("compare"),
        history=plots.history(
            listed("history", "points"), versions, [each for each in incidents if not each["segment"]]
        ),
        current=current,
        versions=versions[::-1],
        decisions=listed("decisions")[::-1],
        incidents=sorted(
            incidents, key=lambda each: (bool(each["cleared_at"]), -formats.seconds(each["at"]))
        ),
        segment_offset=current.get("offsets", {}).get(dimension, {}).get(value),
        segments={each["segment"]: each for each in segments},
        classes=_worst_classes(views["served" if views["served"]["n"] else "raw"]) if views else [],
    )


def error_page(place: Place, status: int, detail: str, rejected: Sequence[Json] = (), home: str = "") -> str:
    """``home`` is the way back from an address that is not the page's, and so is not refreshed."""
    heading = _ERROR_HEADINGS.get(status, "That cannot be shown")
    values = {"heading": heading, "detail": detail, "rejected": rejected, "home": home}
    return _served("error.html", place, **values, refresh_seconds=0 if home else REFRESH_SECONDS)


def _served(template: str, place: Place, **values: object) -> str:
    return _templates.get_template(template).render(
        {"place": place, "refresh_seconds": REFRESH_SECONDS} | values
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
    """ECE beyond what chance explains on average."""
    return float((report["ece"] or 0) - (report.get("ece_noise_floor") or 0))


def _worst_classes(report: Json) -> list[int]:
    classes = report.get("classes") or []
    return sorted(sorted(range(len(classes)), key=lambda at: -_excess_error(classes[at]))[:_CLASSES_SHOWN])

"""Questions and commands about the models that this worker owns."""

import contextlib
import os
import time
from fnmatch import fnmatchcase
from typing import Literal

import msgspec

from calib_core.cells import Binning
from calibwatch.engine.commands import find_model_version
from calibwatch.engine.junk import accepted_events
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.engine.records import Action, Command
from calibwatch.errors import CalibwatchError, ConflictError, NotFoundError, UnavailableError
from calibwatch.store.base import FencedError
from calibwatch.views.comparison import comparison_view
from calibwatch.views.dates import Dates
from calibwatch.views.history import calibrator_view, incident_view, version_view, version_views
from calibwatch.views.over_time import history_view
from calibwatch.views.plain import View, to_json, with_dates
from calibwatch.views.predictions import prediction_view
from calibwatch.views.reports import report_view, segments_view
from calibwatch.views.settings import settings_view
from calibwatch.views.status import status_view, status_views
from calibwatch.worker.leased_partition import LeasedPartition
from calibwatch.worker.worker import Worker

FRESH_WITHIN_SECONDS = 0.25
About = Literal[
    "status", "report", "calibrators", "incidents", "decisions", "history", "segments", "model_versions"
]


class Question(msgspec.Struct, tag=True):
    about: About
    model: str
    model_version: str | None = None
    window: str | Dates = "all"
    view: str = "raw"
    segment: str | None = None
    binning: Binning | None = None


class Order(msgspec.Struct, tag=True):
    """``key`` stays the same if the order has to be sent on again, so that it is carried out once."""

    action: Action
    model: str
    model_version: str | None = None
    version: int | None = None
    calibrator: View | None = None
    reason: str = ""
    actor: str = ""
    proposal: str | None = None
    settings: View | None = None
    key: bytes = msgspec.field(default_factory=lambda: os.urandom(16))


class Compare(msgspec.Struct, tag=True):
    model: str
    versions: tuple[str, str]


class KeptVersion(msgspec.Struct, tag=True):
    """One of a model's calibrators, by its number."""

    model: str
    model_version: str | None
    version: int


class DeletedAt(msgspec.Struct, tag=True):
    """When somebody last deleted the model version, or null."""

    model: str
    model_version: str | None


class OnePrediction(msgspec.Struct, tag=True):
    model: str
    model_version: str | None
    id: str


class SettingsInForce(msgspec.Struct, tag=True):
    model: str


Reading = Question | Compare | KeptVersion | DeletedAt | OnePrediction | SettingsInForce


class Refresh(msgspec.Struct, tag=True):
    """Has a worker commit all that its log holds, and read what the others have."""


class Survey(msgspec.Struct, tag=True):
    about: Literal["models", "dead_letters"]


class Purge(msgspec.Struct, tag=True):
    """Deletes the models whose names fit a shell pattern, and that have accepted at most ``max_events``."""

    match: str
    max_events: int | None
    dry_run: bool
    actor: str = ""
    reason: str = ""

    def covers(self, name: str, model: MonitoredModel) -> bool:
        is_small = self.max_events is None or accepted_events(model) <= self.max_events
        return is_small and fnmatchcase(name, self.match)


class LastPublished(msgspec.Struct, tag=True):
    """For when the store is down: a model's calibrators, from the worker that held it last."""

    model: str


def answer(worker: Worker, leased: LeasedPartition, question: Reading) -> bytes:
    with contextlib.suppress(UnavailableError):  # without its store, a worker answers with what it has
        worker.catch_up(leased)
    with leased.lock:
        leased.require_sound()
        if isinstance(question, DeletedAt):
            return to_json(leased.state.deleted_at(question.model, question.model_version))
        if isinstance(question, SettingsInForce):
            return to_json(settings_view(question.model, leased.state, worker.settings))
        return to_json(_view(leased, question))


def _view(leased: LeasedPartition, question: Question | Compare | KeptVersion | OnePrediction) -> View:
    name, now = question.model, time.time()
    model, settings = leased.state.models.get(name), leased.state.policies.of(name)
    if model is None:
        raise NotFoundError(f"no model is called {name!r}")
    if isinstance(question, OnePrediction):
        return prediction_view(name, model, question.model_version, question.id)
    if isinstance(question, Compare):
        return comparison_view(name, model, question.versions, settings)
    if isinstance(question, KeptVersion):
        return _kept_view(find_model_version(name, model, question.model_version)[1], question.version)
    if question.about == "model_versions":
        return {"models": status_views(name, model, settings, now)}
    if question.about == "status" and not model.model_versions:
        return status_view(name, model, "", settings, now)
    version, model_version = find_model_version(name, model, question.model_version)
    if question.binning:
        settings = settings.model_copy(update={"binning": question.binning})
    match question.about:
        case "status":
            return status_view(name, model, version, settings, now)
        case "report":
            report = report_view(
                model, model_version, settings, now, question.window, question.view, question.segment
            )
            return {"model": name, "model_version": version or None} | report
        case "calibrators":
            versions = version_views(model_version)
            return {"current": model_version.watch.current.version, "versions": versions}
        case "incidents":
            return {"incidents": [incident_view(model, each) for each in model_version.watch.incidents]}
        case "decisions":
            return {"decisions": with_dates(model_version.watch.decisions)}
        case "history":
            return history_view(model_version, settings, now, question.window)
        case "segments":
            return segments_view(model, model_version, settings, now, question.window, question.view)


def _kept_view(model_version: ModelVersion, number: int) -> View:
    current, kept = model_version.watch.current, model_version.watch.version(number)
    if kept is None:
        why = "is no longer kept" if number < current.version else "does not exist"
        raise NotFoundError(f"calibrator version {number} {why}; the current one is {current.version}")
    if number == current.version:
        return calibrator_view(model_version)
    return version_view(kept, model_version.flips(number)) | {"status": "superseded", "pinned": False}


def carry_out(worker: Worker, leased: LeasedPartition, order: Order) -> bytes:
    """Orders go through the log like events, so a restart decides them the same way."""
    if order.action == "register" and not worker.catalog.admit(order.model):
        raise ConflictError(worker.problems.note_models_full(worker.catalog.max_models))
    try:
        worker.log.append([(leased.number, Command(time.time(), **msgspec.structs.asdict(order)))])
        worker.catch_up(leased)
    except UnavailableError as error:
        if order.model not in leased.state.models:
            worker.catalog.update(order.model, None)
        advice = "the command may yet be carried out, so see the versions before you repeat it"
        raise UnavailableError(f"{error}; {advice}") from None
    result = leased.state.results.get(order.key)
    if isinstance(result, CalibwatchError):
        raise result
    if order.action == "delete":
        return to_json({"deleted": order.model, "model_version": order.model_version})
    if order.action == "settings":
        return answer(worker, leased, SettingsInForce(order.model))
    served = leased.published.get(order.model, {}).get(result) if result is not None else None
    if served is None:
        raise UnavailableError("the command is stored, but its result is not known here; see the versions")
    return served.body


def purge(worker: Worker, asked: Purge) -> bytes:
    """This worker's share, in the form of a survey's."""
    names, partitions = [], []
    for leased in worker.answerable():
        with contextlib.suppress(FencedError):
            worker.catch_up(leased)
            with leased.lock:
                own = [name for name, model in leased.state.models.items() if asked.covers(name, model)]
            if own and not asked.dry_run:
                now = time.time()
                worker.log.append(
                    [
                        (
                            leased.number,
                            Command(
                                now, os.urandom(16), "delete", name, reason=asked.reason, actor=asked.actor
                            ),
                        )
                        for name in own
                    ]
                )
            names += own
            partitions.append(leased.number)
            worker.catch_up(leased)
    return to_json({"items": names, "partitions": partitions})


def refresh(worker: Worker) -> bytes:
    """In the form of a survey's answer."""
    for leased in worker.answerable():
        with contextlib.suppress(FencedError):
            worker.catch_up(leased)
    worker.intake_policies.refresh()
    return to_json({"items": [], "partitions": []})


def survey(worker: Worker, asked: Survey) -> bytes:
    """This worker's share of a list, and how many partitions that covers."""
    worker.wait_for_round(FRESH_WITHIN_SECONDS)
    items: list[View] = []
    partitions = []
    for leased in worker.locked_in_turn():
        partitions.append(leased.number)
        if asked.about == "dead_letters":
            items += with_dates(leased.state.dead_letters)
        else:
            for name, model in leased.state.models.items():
                items += status_views(name, model, leased.state.policies.of(name), time.time())
    return to_json({"items": items, "partitions": partitions, "problems": problems_of(worker)})


def problems_of(worker: Worker) -> list[View]:
    standing = [("not_ready", worker.problem()), *worker.problems.standing().items()]
    return [
        {"worker": worker.leases.url, "kind": kind, "detail": detail} for kind, detail in standing if detail
    ]

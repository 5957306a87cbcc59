"""Operators' commands on one model."""

from calib_core.calibrators import Calibrator, from_dict
from calib_core.calibrators.columns import for_width
from calib_core.watch import Operator
from calibwatch.engine.early_refit import is_early_refit
from calibwatch.engine.model import MAX_MODEL_VERSIONS, TOO_MANY_VERSIONS, MonitoredModel
from calibwatch.engine.model_version import ModelVersion, watch_policy
from calibwatch.engine.records import Command
from calibwatch.errors import CalibwatchError, ConflictError, NotFoundError
from calibwatch.intake.schema import MAX_CLASSES
from calibwatch.settings import ADMIN, ANONYMOUS, ModelSettings


def choose_version(model: str, known: list[str], asked: str | None) -> str:
    """The model version that a call means: the one it names, else the unversioned one, else the only one."""
    if asked is None and known and "" not in known:
        if len(known) > 1:
            raise CalibwatchError(f"model {model!r} has several versions; give model_version, one of {known}")
        return known[0]
    return asked or ""


def find_model_version(name: str, model: MonitoredModel, asked: str | None) -> tuple[str, ModelVersion]:
    version = choose_version(name, list(model.model_versions), asked)
    if version not in model.model_versions:
        raise NotFoundError(
            f"model {name!r} has no version {version!r}; it has {list(model.model_versions)}"
            if model.model_versions
            else f"model {name!r} has no predictions yet"
        )
    return version, model.model_versions[version]


def run(command: Command, model: MonitoredModel, settings: ModelSettings) -> str:
    """Carry it out, and return the model version that it acted on."""
    at, by = float(int(command.at)), _operator(command)
    if command.action == "thin":
        model.thin(command.rows * 9 // 10, "id_memory_mb", settings)
        return ""
    if command.action == "refit":
        model.end_deliveries(command.at, settings)
    try:
        if command.action == "register":
            return _register(command, from_dict(command.calibrator), model, at, settings)
        version, model_version = find_model_version(command.model, model, command.model_version)
        before = model_version.watch.current
        match command.action:
            case "refit":
                model_version.watch.refit(at, watch_policy(settings), by)
            case "rollback":
                model_version.watch.rollback(at, command.version, by)
            case "pin":
                model_version.watch.pin(at, command.version, by)
            case "unpin":
                model_version.watch.unpin(at, by)
            case "approve":
                model_version.watch.approve(at, command.proposal, by)
            case "reject":
                model_version.watch.reject(at, command.proposal, by)
    except ValueError as error:
        raise ConflictError(str(error)) from None
    current = model_version.watch.current
    model_version.note_flips(current.version, settings)
    if current is not before and (current.source == "rollback" or is_early_refit(current)):
        _note_chosen_map(model, model_version, settings)
    return version


def _operator(command: Command) -> Operator:
    is_named = command.actor not in ("", ADMIN, ANONYMOUS)
    return Operator(command.actor, command.reason) if is_named else Operator(reason=command.reason)


def _register(
    command: Command, calibrator: Calibrator, model: MonitoredModel, at: float, settings: ModelSettings
) -> str:
    version = choose_version(command.model, list(model.model_versions), command.model_version)
    keeps_ranking, calibrator = calibrator.keeps_ranking, for_width(calibrator, model.ledger.width)
    if model.ledger.width and calibrator.classes not in (None, model.ledger.width):
        raise CalibwatchError(
            f"the map takes {calibrator.classes} value(s) per event, and the model has {model.ledger.width}"
        )
    if version not in model.model_versions and len(model.model_versions) == MAX_MODEL_VERSIONS:
        raise ConflictError(TOO_MANY_VERSIONS)
    if (calibrator.classes or 0) > MAX_CLASSES:
        raise CalibwatchError(
            f"a model has at most {MAX_CLASSES} classes, and the map has {calibrator.classes}"
        )
    if not keeps_ranking:
        raise CalibwatchError("the map reverses the ranking of the scores; retrain the model instead")
    if calibrator.offsets:
        model.segments.check_room(calibrator.offsets, settings.max_segments)
    if calibrator.classes and not model.ledger.width:
        model.set_width(calibrator.classes)
    model_version = model.model_versions.get(version) or model.open_model_version(version, at)
    model_version.watch.register(calibrator, at, command.reason or f"registered by {_operator(command).name}")
    if calibrator.offsets:
        model.segments.track(calibrator.offsets)
    model_version.note_flips(model_version.watch.current.version, settings)
    _note_chosen_map(model, model_version, settings)
    return version


def _note_chosen_map(model: MonitoredModel, model_version: ModelVersion, settings: ModelSettings) -> None:
    """If the operator's map is much like the last, older predictions still count: they speak of both."""
    old, new = (each.calibrator for each in model_version.watch.versions[-2:])
    if old.offsets != new.offsets or model_version.scores.logit_gap(old, new) > 2 * settings.tolerance:
        model_version.note_chosen_map(model.ledger)

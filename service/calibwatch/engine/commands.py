"""Operators' commands on one model."""

from calib_core.calibrators import Calibrator, from_dict
from calibwatch.engine.line import Line, watch_policy
from calibwatch.engine.model import MAX_LINES, Model
from calibwatch.engine.records import Command
from calibwatch.errors import CalibwatchError, ConflictError, NotFoundError
from calibwatch.intake.schema import MAX_CLASSES
from calibwatch.settings import ModelSettings


def choose_version(model: str, known: list[str], asked: str | None) -> str:
    """The model version that a call means: the one it names, else the unversioned line, else the only one."""
    if asked is None and known and "" not in known:
        if len(known) > 1:
            raise CalibwatchError(f"model {model!r} has several versions; give model_version, one of {known}")
        return known[0]
    return asked or ""


def find_line(name: str, model: Model, asked: str | None) -> tuple[str, Line]:
    version = choose_version(name, list(model.lines), asked)
    if version not in model.lines:
        raise NotFoundError(
            f"model {name!r} has no version {version!r}; it has {list(model.lines)}"
            if model.lines
            else f"model {name!r} has no predictions yet"
        )
    return version, model.lines[version]


def run(command: Command, model: Model, settings: ModelSettings) -> str:
    """Carry it out, and return the model version that it acted on."""
    at = float(int(command.at))
    try:
        if command.action == "register":
            return _register(command, from_dict(command.calibrator), model, at, settings)
        version, line = find_line(command.model, model, command.model_version)
        before = line.watch.current
        match command.action:
            case "refit":
                line.watch.refit(at, watch_policy(settings))
            case "rollback":
                line.watch.rollback(at, command.version)
            case "pin":
                line.watch.pin(at, command.version)
            case "unpin":
                line.watch.unpin(at)
            case "approve":
                line.watch.approve(at)
            case "delete":
                model.close_line(version)
    except ValueError as error:
        raise ConflictError(str(error)) from None
    if line.watch.current is not before and line.watch.current.source == "rollback":
        _overtake(model, line, settings)
    return version


def _register(
    command: Command, calibrator: Calibrator, model: Model, at: float, settings: ModelSettings
) -> str:
    version = choose_version(command.model, list(model.lines), command.model_version)
    if model.ledger.width and calibrator.classes not in (None, model.ledger.width):
        raise CalibwatchError(
            f"the map takes {calibrator.classes} value(s) per event, and the model has {model.ledger.width}"
        )
    if version not in model.lines and len(model.lines) == MAX_LINES:
        raise ConflictError(f"the model has {MAX_LINES} model versions; delete those that are retired")
    if (calibrator.classes or 0) > MAX_CLASSES:
        raise CalibwatchError(
            f"a model has at most {MAX_CLASSES} classes, and the map has {calibrator.classes}"
        )
    if not calibrator.keeps_ranking:
        raise CalibwatchError("the map reverses the ranking of the scores; retrain the model instead")
    if calibrator.classes and not model.ledger.width:
        model.set_width(calibrator.classes)
    line = model.lines.get(version) or model.open_line(version, at)
    line.watch.register(calibrator, at, command.reason or "registered by an operator")
    _overtake(model, line, settings)
    return version


def _overtake(model: Model, line: Line, settings: ModelSettings) -> None:
    """If the operator's map is much like the last, older predictions still count: they speak of both."""
    old, new = (each.calibrator for each in line.watch.versions[-2:])
    if line.scores.logit_gap(old, new) > 2 * settings.tolerance:
        model.ledger.overtake(line.number)

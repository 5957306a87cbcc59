"""What the engine tells the audit log."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from calib_core.watch import Decision, Incident, IncidentChange, Version
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.records import Command, JsonObject
from calibwatch.errors import CalibwatchError
from calibwatch.settings import CONFIG, SERVICE, ModelSettings, Policies

Kind = Literal["version", "proposal", "incident", "decision", "command", "settings", "log"]
_VERSION_ACTIONS = {"refit": "promoted", "rollback": "rolled_back", "registered": "registered"}
_PROPOSAL_ACTIONS = ("proposed", "withdrawn", "declined")


class AuditEntry(msgspec.Struct):
    """``actor`` is None in history from before the audit log, where it is not known."""

    at: float
    kind: Kind
    action: str
    model: str | None = None
    model_version: str | None = None
    actor: str | None = SERVICE
    reason: str = ""
    version: int | None = None
    proposal: str | None = None
    details: JsonObject = {}


def of_command(command: Command, result: str | CalibwatchError) -> AuditEntry:
    is_refused = isinstance(result, CalibwatchError)
    asked = {"calibrator": command.calibrator, "settings": command.settings}
    details = {"result": "refused", "error": str(result)} if is_refused else {"result": "done"}
    return AuditEntry(
        command.at,
        "command",
        command.action,
        command.model,
        (command.model_version if is_refused else str(result)) or None,
        command.actor or None,
        command.reason,
        command.version,
        command.proposal,
        details | {name: value for name, value in asked.items() if value is not None},
    )


def of_settings(
    at: float, model: str | None, old: ModelSettings, new: ModelSettings, actor: str, reason: str = ""
) -> Iterator[AuditEntry]:
    before, after = old.model_dump(mode="json"), new.model_dump(mode="json")
    if changes := {
        name: {"old": before[name], "new": value} for name, value in after.items() if value != before[name]
    }:
        yield AuditEntry(at, "settings", "changed", model, None, actor, reason, details=changes)


def of_config(at: float, old: Policies, new: Policies) -> Iterator[AuditEntry]:
    """An entry without a model is for every model that has no settings of its own."""
    yield from of_settings(at, None, old.default, new.default, CONFIG)
    for name in old.overrides | new.overrides:
        yield from of_settings(at, name, old.of(name), new.of(name), CONFIG)


def news_of(name: str, model: MonitoredModel, actor: str | None = SERVICE) -> Iterator[AuditEntry]:
    """Takes what has happened to the model since the last call."""
    for version, model_version in model.model_versions.items():
        for news in model_version.watch.news:
            match news:
                case Version():
                    entry = _of_version(news)
                    if flips := model_version.flips(news.version):
                        entry.details["flips"] = msgspec.to_builtins(flips)
                case Decision():
                    entry = _of_decision(news)
                case IncidentChange():
                    entry = _of_incident(model, news.action, news.at, news.incident)
            entry.model, entry.model_version, entry.actor = name, version or None, actor
            yield entry
        model_version.watch.news.clear()


def held_by(name: str, model: MonitoredModel) -> Iterator[AuditEntry]:
    """The history that a model holds itself, for an audit log that begins later than it did."""
    for version, model_version in model.model_versions.items():
        watch = model_version.watch
        decisions = [each for each in watch.decisions if each.action not in _VERSION_ACTIONS.values()]
        entries = [
            *(_of_incident(model, "opened", each.at, each) for each in watch.incidents),
            *map(_of_decision, decisions),
            *map(_of_version, watch.versions[1:]),
            *(
                _of_incident(model, "cleared", each.cleared_at, each)
                for each in watch.incidents
                if each.cleared_at is not None
            ),
        ]
        for entry in entries:
            entry.model, entry.model_version, entry.actor = name, version or None, None
            yield entry


def _of_version(version: Version) -> AuditEntry:
    details = version.calibrator.to_dict() | {"fitted_on": version.fitted_on, "evidence": version.evidence}
    return AuditEntry(
        version.at,
        "version",
        _VERSION_ACTIONS[version.source],
        reason=version.reason,
        version=version.version,
        proposal=(version.evidence or {}).get("proposal"),
        details=details,
    )


def _of_decision(decision: Decision) -> AuditEntry:
    details = dict(decision.evidence or {})
    kind: Kind = "proposal" if decision.action in _PROPOSAL_ACTIONS else "decision"
    proposal = details.pop("proposal", None)
    return AuditEntry(
        decision.at, kind, decision.action, reason=decision.reason, proposal=proposal, details=details
    )


def _of_incident(model: MonitoredModel, action: str, at: float, incident: Incident) -> AuditEntry:
    details = {
        "kind": incident.kind,
        "opened_at": incident.at,
        "changed_at": incident.changed_at,
        "direction": incident.direction,
        "size": incident.size,
        "segment": model.segments.name(incident.segment) if incident.segment else None,
        "class_index": incident.class_index,
    }
    reason = f"it last said: {incident.reason}" if action == "cleared" else incident.reason
    return AuditEntry(at, "incident", action, reason=reason, details=details)

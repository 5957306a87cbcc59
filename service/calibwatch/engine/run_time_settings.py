"""Settings that operators have changed for one model, layered over the configured ones."""

from functools import cache
from typing import Annotated, Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.records import JsonObject
from calibwatch.errors import CalibwatchError, ConflictError
from calibwatch.settings import ModelSettings, Policies, describe_problem

Changed = JsonObject
"""Values by the setting's name. In a request, None resets one."""

_LABEL_RULES = ("horizon", "maturity", "missing_means_negative", "labels_are_unbiased")


def checked(asked: Changed) -> Changed:
    """Each value as it is stored. Whether they fit together depends on the model's other settings."""
    if not asked:
        raise CalibwatchError("give at least one setting; null resets it")
    values = {}
    for name, value in asked.items():
        if name not in ModelSettings.model_fields:
            known = ", ".join(ModelSettings.model_fields)
            raise CalibwatchError(f"{name!r} is not a setting of a model; these are {known}")
        try:
            parsed = None if value is None else _adapter(name).validate_python(value)
        except ValidationError as error:
            raise CalibwatchError(f"{name}: {describe_problem(error.errors()[0])}") from None
        except (TypeError, OverflowError):
            raise CalibwatchError(f"{name}: expected a number") from None
        if isinstance(value, bool) and not isinstance(parsed, bool):
            raise CalibwatchError(f"{name}: cannot be true or false")
        values[name] = None if value is None else _adapter(name).dump_python(parsed, mode="json")
    return values


@cache
def _adapter(name: str) -> TypeAdapter[object]:
    field = ModelSettings.model_fields[name]
    kind: Any = Annotated[field.annotation, field]
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))


def layered(configured: Policies, changed: dict[str, Changed]) -> Policies:
    overrides = {name: _over(configured.of(name), own) for name, own in changed.items()}
    return configured.model_copy(update={"overrides": configured.overrides | overrides})


def changed_by(
    asked: Changed, own: Changed, configured: ModelSettings, model: MonitoredModel | None
) -> Changed:
    """A model's run-time settings after a request."""
    after = {name: value for name, value in (own | asked).items() if value is not None}
    try:
        new = _over(configured, after)
    except ValidationError as error:
        raise CalibwatchError("; ".join(map(describe_problem, error.errors()))) from None
    old = _over(configured, own)
    if model and "classes" in asked:
        _check_classes(old.classes, new.classes, model.ledger.width)
    return after


def reconciled(own: Changed, in_force: ModelSettings, configured: ModelSettings) -> Changed:
    """Where a new config contradicts run-time settings, the model keeps the label rules that it has."""
    try:
        _over(configured, own)
    except ValidationError:
        kept = (name for name in _LABEL_RULES if getattr(in_force, name) != getattr(configured, name))
        return own | {name: getattr(in_force, name) for name in kept}
    return own


def _over(configured: ModelSettings, own: Changed) -> ModelSettings:
    known = {name: value for name, value in own.items() if name in ModelSettings.model_fields}
    return ModelSettings.model_validate(configured.model_dump() | known)


def _check_classes(old: tuple[str, ...], new: tuple[str, ...], width: int) -> None:
    if new and width and len(new) != max(width, 2):
        raise ConflictError(f"the model has {max(width, 2)} classes, and {len(new)} are named")
    if any(label in old and old.index(label) != place for place, label in enumerate(new)):
        raise ConflictError("outcomes are stored by their place in classes; delete the model to reorder them")

"""The settings that say where a feed with field names of its own keeps each field of an event."""

from typing import Annotated, Any, Self

import msgspec
from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from calibwatch.intake.schema import FIELD_TYPES, SEGMENT


def _flat(table: Any) -> Any:
    """To TOML, ``segments.country = ...`` is a table within the table."""
    if not isinstance(table, dict) or not isinstance(table.get("segments"), dict):
        return table
    others = {name: value for name, value in table.items() if name != "segments"}
    return others | {SEGMENT + name: value for name, value in table["segments"].items()}


class FeedSettings(BaseModel):
    """``fields`` has a dotted path for each field, or "" for one to ignore."""

    model_config = ConfigDict(extra="forbid")

    fields: Annotated[dict[str, str], BeforeValidator(_flat)] = {}
    constants: Annotated[dict[str, Any], BeforeValidator(_flat)] = {}
    day_first: bool | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in (*self.fields, *self.constants):
            if name not in FIELD_TYPES and not name.startswith(SEGMENT):
                raise ValueError(f"{name!r} is not among an event's fields, {', '.join(FIELD_TYPES)}")
            if self.fields.get(name) and name in self.constants:
                raise ValueError(f"{name} is both in fields and in constants")
        for name, value in self.constants.items():
            try:
                msgspec.convert(value, FIELD_TYPES.get(name, str | bool | int | float), strict=False)
            except ValueError as error:
                raise ValueError(f"the constant {name}: {error}") from None
        return self

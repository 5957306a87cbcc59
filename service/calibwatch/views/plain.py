"""Times as RFC 3339, and JSON."""

from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import numpy as np

View = dict[str, Any]
_EPOCH = datetime.fromtimestamp(0, UTC)


def rfc3339(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def with_dates(value: Any) -> Any:
    """A copy of records, lists and dicts in which the keys that name a moment hold RFC 3339."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, list):
        return [with_dates(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: rfc3339(each) if key in ("at", "from", "to") or key.endswith("_at") else with_dates(each)
        for key, each in value.items()
    }


def to_json(value: object) -> bytes:
    """NaN becomes null."""
    return _ENCODER.encode(value)


def _from_numpy(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise NotImplementedError(f"cannot show {type(value)}")


_ENCODER = msgspec.json.Encoder(enc_hook=_from_numpy)

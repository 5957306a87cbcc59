"""Turn whatever a caller passes into plain values that JSON can carry, or raise.

This cannot be left to the service: JSON writes NaN as null, which would read as "absent", and one value
that cannot be written would fail its whole batch. Copies are taken, since the caller may reuse its own.
"""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import numpy as np

from calib_core.arrays import Floats
from calib_core.rows import is_missing
from calib_core.scores import checked_scores, row_extremes, sound_row_total

# The service takes no longer id or name, and one huge value would slip past the buffer's bound.
LONGEST_TEXT = 512
_FLOATS = (float, np.floating)


def plain(value: Any) -> Any:
    """The Python value inside a numpy scalar, or an array or tensor of one element."""
    return value.item() if hasattr(value, "item") else value


def number(field: str, value: Any) -> float:
    result = float(value if isinstance(value, _FLOATS) else plain(value))
    if not math.isfinite(result):
        raise ValueError(f"{field} must be finite, got {result}")
    return result


def amount(value: Any) -> float:
    """What is no amount goes as -1: the service then warns of it, and still counts the prediction."""
    try:
        return number("amount", value)
    except (TypeError, ValueError, OverflowError):
        return 0.0 if is_missing(value) else -1.0


def probability(value: Any) -> float:
    result = float(value if isinstance(value, _FLOATS) else plain(value))
    if not 0.0 <= result <= 1.0:
        raise ValueError(f"score must be from 0 to 1, got {result}")
    return result


def vector(field: str, value: Any) -> Floats:
    result = np.array(value, dtype=np.float64)
    if result.ndim != 1 or len(result) < 2 or not all(map(math.isfinite, row_extremes(result))):
        raise ValueError(f"{field} must be one row of two or more finite numbers")
    return result


def probabilities(value: Any) -> Floats:
    result = np.array(value, dtype=np.float64)
    if sound_row_total(result) is None:
        checked_scores(vector("scores", result)[np.newaxis])
    return result


def text(field: str, value: Any) -> str:
    """Text, an integer or a UUID. Other objects are refused: their ``str`` may differ between processes."""
    if type(value) is str and value.isascii() and len(value) <= LONGEST_TEXT:
        return value
    value = plain(value)
    if isinstance(value, str):
        if len(value) > LONGEST_TEXT:
            raise ValueError(f"{field} is longer than {LONGEST_TEXT} characters")
        return value.encode().decode()  # A lone surrogate fails here, not with its whole batch.
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    if isinstance(value, UUID):
        return str(value)
    raise TypeError(f"{field} must be text, an integer or a UUID, got {type(value).__name__}")


def index(field: str, value: Any) -> int:
    if type(value) is int and 0 <= value < 2**31:
        return value
    result = number(field, value)
    if not (result.is_integer() and 0 <= result < 2**31):
        raise ValueError(f"{field} must be a whole number, 0 or more, got {result}")
    return int(result)


def outcome(value: Any) -> int | str:
    """True, false and -1 stay what they are, since a model may have classes of those names."""
    if isinstance(value, str):
        return text("outcome", value)
    value = plain(value)
    if isinstance(value, int) and abs(value) < 2**31:
        return value
    if not (result := number("outcome", value)).is_integer() or abs(result) >= 2**31:
        raise ValueError(f"outcome must be a whole number or a label, got {result}")
    return int(result)


def instant(value: Any) -> float:
    """Epoch seconds. A time without a zone is UTC, as it is everywhere else in calibwatch."""
    if isinstance(value, np.datetime64):
        value = (value - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    return number("timestamp", value)


def segments(value: Mapping[Any, Any]) -> dict[str, str]:
    """A missing value (None, or NaN from a data frame) means no segment; the event still counts."""
    for name, each in value.items():
        if (
            not (type(name) is type(each) is str and (both := name + each).isascii())
            or len(both) > LONGEST_TEXT
        ):
            break
    else:
        return dict(value)
    return {
        text("a segment's name", name): text("a segment's value", each)
        for name, each in value.items()
        if type(each) is str or not is_missing(each)
    }

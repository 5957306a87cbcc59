"""What the text in an event stands for: a model, a version, a segment."""

from functools import lru_cache

from calib_core.segments import as_text
from calibwatch.intake.schema import DEFAULT_MODEL, MAX_NAME_LENGTH, MAX_SEGMENT_DIMENSIONS


def _text(name: object) -> str:
    text = name if isinstance(name, str) else as_text(name)
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"longer than {MAX_NAME_LENGTH} characters")
    if not text.isprintable() and any(ord(letter) < 32 or ord(letter) == 127 for letter in text):
        raise ValueError("holds a control character")
    return text


@lru_cache(maxsize=10_000)
def model_name(name: str | None) -> str:
    if name in ("", ".", ".."):
        raise ValueError('cannot be empty, "." or ".."')
    return DEFAULT_MODEL if name is None else _text(name)


def version_name(name: str | int | None) -> str:
    return "" if name is None else _text(name)


def segment_names(pairs: tuple[tuple[str, object], ...] | None) -> str:
    named = tuple((_text(key), _text(value)) for key, value in pairs or () if value is not None)
    if len(named) > MAX_SEGMENT_DIMENSIONS:
        raise ValueError(f"more than {MAX_SEGMENT_DIMENSIONS} dimensions")
    if any(":" in dimension for dimension, _ in named):
        raise ValueError("a dimension's name cannot hold a colon")
    return "\t".join(map(":".join, named))

"""What the text in an event stands for: a class, a model, a version, a segment."""

from functools import lru_cache

from calibwatch.intake.batch import NO_OUTCOME
from calibwatch.intake.schema import DEFAULT_MODEL, MAX_CLASSES, MAX_NAME_LENGTH, MAX_SEGMENT_DIMENSIONS

TRUTH_WORDS = {"false": 0, "true": 1}


def class_index(label: bool | float | str | None, classes: tuple[str, ...]) -> int:
    """A declared name wins over an index, so that classes "1", "2", "3" mean what they say."""
    unknown = NO_OUTCOME - 1
    if label is None or label == "":
        return NO_OUTCOME
    text = label if isinstance(label, str) else f"{label:g}" if abs(label) < 1e6 else str(label)
    if (word := str(label).lower()) in TRUTH_WORDS and text not in classes:
        text = next((name for name in classes if name.lower() == word), text)
    if text in classes:
        return classes.index(text)
    if any(name.isdigit() for name in classes):
        return unknown
    try:
        number = float(TRUTH_WORDS.get(text.lower(), label))
    except (ValueError, OverflowError):
        return unknown
    return int(number) if 0 <= number < (len(classes) or MAX_CLASSES) and number.is_integer() else unknown


def _text(name: object) -> str:
    name = int(name) if isinstance(name, float) and name.is_integer() else name
    text = str(name).lower() if isinstance(name, bool) else str(name)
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

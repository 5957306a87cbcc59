"""Calibrates the scores in a request, a piece at a time: as Python floats they take 50 times their text."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from calib_core.arrays import Floats
from calib_core.calibrators import Calibrator
from calibwatch.api.bodies import parse
from calibwatch.errors import CalibwatchError, TooLargeError
from calibwatch.intake.schema import MAX_CLASSES, MAX_SEGMENT_DIMENSIONS, SCORE_FIELDS, SEGMENT_VALUE
from calibwatch.views.plain import to_json

PIECE_BYTES = 128 << 10
VersionNumber = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
MAX_SEGMENT_VALUES = 1_000_000
Segments = dict[str, list[SEGMENT_VALUE] | SEGMENT_VALUE] | list[dict[str, SEGMENT_VALUE] | None] | None
"""For each dimension a column or one value for all, or an object for each score."""
_NULL = msgspec.Raw(b"null")


class Scores(msgspec.Struct, forbid_unknown_fields=True):
    score: list[float] | float | None = None
    logit: list[float] | float | None = None
    scores: list[list[float]] | None = None
    logits: list[list[float]] | None = None
    segments: Segments = None
    version: VersionNumber | None = None


_Unread: Any = msgspec.defstruct(
    "Scores",
    [
        (field.name, msgspec.Raw, _NULL) if field.name != "version" else (field.name, field.type, None)
        for field in msgspec.structs.fields(Scores)
    ],
    forbid_unknown_fields=True,
)


_Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]


class _Few(msgspec.Struct, forbid_unknown_fields=True):
    score: _Probability | Annotated[list[_Probability], msgspec.Meta(max_length=4)]


_FEW = msgspec.json.Decoder(_Few)


def few_served(body: bytes, calibrator: Calibrator) -> float | list[float] | None:
    """For a few binary scores, which take ten times as long through numpy. None for any other request."""
    try:
        score = _FEW.decode(body).score
        return (
            list(map(calibrator.apply_one, score)) if isinstance(score, list) else calibrator.apply_one(score)
        )
    except ValueError:
        return None


class Asked(NamedTuple):
    """``text`` is the JSON of the one field that holds scores."""

    field: str
    text: bytes
    version: int | None
    segments: dict[str, Any] | None


def read(body: bytes) -> Asked:
    unread = parse(body, _Unread)
    given = [field for field in SCORE_FIELDS if getattr(unread, field) != _NULL]
    if len(given) != 1:
        raise CalibwatchError(f"give exactly one of {', '.join(SCORE_FIELDS)}")
    return Asked(given[0], bytes(getattr(unread, given[0])), unread.version, _columns(bytes(unread.segments)))


def _columns(text: bytes) -> dict[str, Any] | None:
    if text.count(b",") > MAX_SEGMENT_VALUES:
        raise TooLargeError(f"segments: over the limit of {MAX_SEGMENT_VALUES} values in one request")
    try:
        given: Any = msgspec.json.decode(text, type=Segments)
    except ValueError as error:
        raise CalibwatchError(f"segments: {error}") from None
    if not isinstance(given, list):
        return given  # type: ignore[no-any-return]
    dimensions = {name: None for row in given for name in row or ()}
    if len(dimensions) > MAX_SEGMENT_DIMENSIONS:
        raise CalibwatchError(f"segments: more than {MAX_SEGMENT_DIMENSIONS} dimensions")
    return {name: [row.get(name) if row else None for row in given] for name in dimensions}


def calibrate(asked: Asked, calibrator: Calibrator, model_width: int) -> list[Floats]:
    """The served probabilities in pieces; one piece of no dimensions for a lone number."""
    has_rows = asked.field.endswith("s")
    kind = list[list[float]] if has_rows else list[float] | float
    transform = calibrator.apply_logits if asked.field.startswith("logit") else calibrator.apply
    pieces: list[Floats] = []
    widths: set[int] = set()
    wanted, done = calibrator.offsets.by_dimension if calibrator.offsets else {}, 0
    columns = {name: each for name, each in (asked.segments or {}).items() if name in wanted}
    lengths = {len(each) for each in (asked.segments or {}).values() if isinstance(each, list)}
    try:
        for text in _pieces(asked.text, b"]" if has_rows else b""):
            values: Any = msgspec.json.decode(text, type=kind)
            widths.update(map(len, values) if has_rows else [1])
            if len(widths) > 1:
                raise ValueError("the rows differ in length")
            if len(array := np.array(values, np.float64, ndmin=1)):
                if model_width and {max(each, 2) for each in widths} != {max(model_width, 2)}:
                    raise ValueError(f"this model has {model_width} value(s) per event")
                rows, done = slice(done, done + len(array)), done + len(array)
                if done > min(lengths, default=done):
                    break
                own = {
                    name: each[rows] if isinstance(each, list) else [each] * len(array)
                    for name, each in columns.items()
                }
                pieces.append(transform(array, own or None).reshape(np.shape(values)))
    except ValueError as error:
        raise CalibwatchError(f"{asked.field}: {error}") from None
    if lengths - {done}:
        raise CalibwatchError(f"segments: each list must have one item for each of the {asked.field} given")
    return pieces


def answer(version: int, pieces: list[Floats]) -> Iterator[bytes]:
    if len(pieces) < 2:
        yield to_json({"version": version, "served": pieces[0] if pieces else []})
        return
    for number, piece in enumerate(pieces):
        yield (b"," if number else b'{"version":%d,"served":[' % version) + to_json(piece)[1:-1]
    yield b"]}"


def _pieces(text: bytes, item_end: bytes) -> Iterator[bytes]:
    """A JSON array as shorter ones, cut at commas that follow ``item_end``."""
    start, opening = 0, b""
    while True:
        end = text.find(item_end, start + PIECE_BYTES)
        cut = text.find(b",", end) if end >= 0 else -1
        piece = opening + (text[start:cut] + b"]" if cut >= 0 else text[start:])
        if piece.count(b",") > PIECE_BYTES + MAX_CLASSES:
            raise ValueError(f"expected rows of at most {MAX_CLASSES} values")
        yield piece
        if cut < 0:
            return
        start, opening = cut + 1, b"["

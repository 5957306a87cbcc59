"""A map as SQL that needs only CASE, LN and EXP. No EXP can overflow, and NULL stays NULL."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from calib_core import calibrators as maps
from calib_core.calibrators import Calibrator, Offsets
from calib_core.scores import EPSILON, EPSILON_LOGIT, LOGIT_LIMIT, SUM_TOLERANCE

MAX_CLASSES = 100
MAX_CHARACTERS = 1_000_000
_LARGEST_EXPONENT = 700
_NAME = r'(?:[A-Za-z_][A-Za-z0-9_]*|"[^"\\]+"|`[^`\\]+`)'


class _Binary(NamedTuple):
    """A binary model's output in the three forms that maps take."""

    logit: str
    log_positive: str
    log_negative: str


def binary_expression(
    calibrator: Calibrator, column: str, *, logit: bool = False, segments: Mapping[str, str] | None = None
) -> str:
    """The served probability of a column of scores or logits; NULL for a score outside 0 to 1.

    `segments` has the columns of those dimensions of the offsets whose column has another name.
    """
    if not calibrator.takes(1) or calibrator.classes == 2:
        raise ValueError(
            f"this {calibrator.method} map takes a column for each of {calibrator.classes} classes"
        )
    if calibrator.offsets:
        served = binary_expression(calibrator.base, column, logit=logit)
        factor = f"EXP(-{_total(calibrator.offsets, segments)})"
        return _within_limit(_squeezed(f"1e0 / (1e0 + (1e0 / ({served}) - 1e0) * {factor})"))
    name = _identifier(column)
    if logit:
        return _within_limit(_binary(calibrator, _of_logit(_clip(name, -LOGIT_LIMIT, LOGIT_LIMIT))))
    score = _probability(name)
    output = _Binary(f"LN({score} / (1e0 - {score}))", f"LN({score})", f"LN(1e0 - {score})")
    served = score if isinstance(calibrator, maps.Identity) else _binary(calibrator, output)
    return _within_limit(f"CASE WHEN {name} BETWEEN 0 AND 1 THEN {served} END")


def classes_query(
    calibrator: Calibrator,
    columns: Sequence[str],
    table: str,
    *,
    logit: bool = False,
    materialize: bool = False,
    segments: Mapping[str, str] | None = None,
) -> str:
    """The table with ``served0``, ``served1``, ... added.

    As one expression, each step would recur K times. Some engines make it one unless told to `materialize`.
    """
    if calibrator.classes not in (None, len(columns)):
        raise ValueError(
            f"this {calibrator.method} map takes {calibrator.classes} column(s), not {len(columns)}"
        )
    if len(columns) > MAX_CLASSES:
        raise ValueError(f"SQL is written for up to {MAX_CLASSES} classes, not {len(columns)}")
    names, steps = (
        list(map(_identifier, columns)),
        _Steps(_identifier(table), "AS MATERIALIZED" if materialize else "AS"),
    )
    if logit:
        tests = (" AND ".join(f"{name} >= {other}" for other in names) for name in names)
        cases = " ".join(f"WHEN {test} THEN 1e0 * {name}" for test, name in zip(tests, names, strict=True))
        (top,) = steps.add([f"CASE {cases} END"])
        (total,) = steps.add([f"LN({_sum(_exp(f'{name} - {top}') for name in names)})"])
        logs = steps.add(f"{name} - {top} - {total}" for name in names)
    else:
        total, low, high = _sum(f"1e0 * {name}" for name in names), 1 - SUM_TOLERANCE, 1 + SUM_TOLERANCE
        valid = " AND ".join(f"{name} BETWEEN 0 AND 1" for name in names)
        (total,) = steps.add(
            [f"CASE WHEN {valid} AND {total} BETWEEN {low - 1e-12} AND {high + 1e-12} THEN {total} END"]
        )
        logs = steps.add(f"LN({_probability(f'{name} / {total}')})" for name in names)
    served = list(map(_squeezed, _classes(calibrator, logs, steps)))
    if offsets := calibrator.offsets:
        raised = steps.add(f"({each}) * EXP({_total(offsets, segments, k)})" for k, each in enumerate(served))
        served = [_squeezed(f"{each} / {_sum(raised)}") for each in raised]
    return _within_limit(steps.query(f"{each} AS served{at}" for at, each in enumerate(served)))


class _Steps:
    """Common table expressions, each of which adds columns to the one before."""

    def __init__(self, table: str, keyword: str) -> None:
        self._source, self._keyword, self._steps = table, keyword, list[str]()

    def add(self, expressions: Iterable[str]) -> list[str]:
        listed = list(expressions)
        step = f"calibwatch_{len(self._steps) + 1}"
        names = [f"{step}_{at}" for at in range(len(listed))]
        select = self._select(f"{each} AS {name}" for each, name in zip(listed, names, strict=True))
        self._steps.append(f"{step} {self._keyword} ({select})")
        self._source = step
        return names

    def query(self, columns: Iterable[str]) -> str:
        last = self._select(columns)
        return "WITH " + ",\n".join(self._steps) + "\n" + last

    def _select(self, columns: Iterable[str]) -> str:
        return "SELECT *,\n  " + ",\n  ".join(columns) + f"\nFROM {self._source}"


def _binary(calibrator: Calibrator, output: _Binary) -> str:
    match calibrator:
        case maps.Identity():
            return _expit(output.logit)
        case maps.Temperature(temperature=temperature):
            return _expit(f"{output.logit} / {_number(temperature)}")
        case maps.Platt(a=a, b=b):
            return _expit(f"{_number(a)} * {output.logit} + {_number(b)}")
        case maps.Beta(a=a, b=b, c=c):
            return _expit(
                f"{_number(a)} * {output.log_positive} - {_number(b)} * {output.log_negative} + {_number(c)}"
            )
        case maps.Isotonic():
            return _isotonic(calibrator, output.logit)
        case maps.Ensemble(maps=members):
            return _mean([_binary(each, output) for each in members])
    raise ValueError(f"there is no SQL for a binary {calibrator.method} map")


def _classes(calibrator: Calibrator, logs: list[str], steps: _Steps) -> list[str]:
    match calibrator:
        case maps.Identity():
            return list(map(_exp, logs))
        case maps.Temperature(temperature=temperature):
            return _softmax(steps.add(f"{each} / {_number(temperature)}" for each in logs))
        case maps.Vector(scale=scale, bias=bias):
            terms = zip(scale, logs, bias, strict=True)
            return _softmax(steps.add(f"{_number(a)} * {each} + {_number(b)}" for a, each, b in terms))
        case maps.Matrix(matrix=matrix, bias=bias):
            floored = steps.add(_clip(each, -EPSILON_LOGIT, 0) for each in logs)
            rows = (
                _sum(f"{_number(a)} * {each}" for a, each in zip(row, floored, strict=True)) for row in matrix
            )
            return _softmax(steps.add(f"{row} + {_number(b)}" for row, b in zip(rows, bias, strict=True)))
        case maps.OneVsRest(maps=members):
            rests = steps.add(_sum(_exp(other) for other in logs if other != own) for own in logs)
            logits = steps.add(
                f"{_clip(own, -EPSILON_LOGIT, 0)} - LN({_clip(rest, EPSILON, 1)})"
                for own, rest in zip(logs, rests, strict=True)
            )
            served = steps.add(_binary(each, _of_logit(z)) for each, z in zip(members, logits, strict=True))
            return [f"{each} / {_sum(served)}" for each in served]
        case maps.Ensemble(maps=members):
            return list(map(_mean, zip(*(_classes(each, logs, steps) for each in members), strict=True)))
    raise ValueError(f"there is no SQL for a {calibrator.method} map of several classes")


def _total(offsets: Offsets, columns: Mapping[str, str] | None, k: int | None = None) -> str:
    """What a row's segments add, for K classes to class ``k``."""
    terms = []
    for dimension, own in offsets.by_dimension.items():
        cases = "".join(
            f"\n  WHEN {_text(value)} THEN {_number(offset if k is None else offset[k])}"
            for value, offset in own.items()
        )
        terms.append(f"CASE {_identifier((columns or {}).get(dimension, dimension))}{cases} ELSE 0e0 END")
    return _sum(terms)


def _squeezed(probability: str) -> str:
    """Squeezing moves no value by more than EPSILON, and unlike a clip names each once."""
    return f"{_number(EPSILON)} + {_number(1 - 2 * EPSILON)} * {probability}"


def _isotonic(calibrator: maps.Isotonic, logit: str) -> str:
    levels = calibrator.probabilities.clip(EPSILON, 1 - EPSILON)
    knots = list(zip(calibrator.logits, levels, strict=True))
    cases = [f"WHEN {logit} < {_number(knots[0][0])} THEN {_number(levels[0])}"]
    for (left, low), (right, high) in pairwise(knots):
        rise = f" + {_number(high - low)} * (({logit} - {_number(left)}) / {_number(right - left)})"
        cases.append(f"WHEN {logit} < {_number(right)} THEN {_number(low)}{rise if high > low else ''}")
    cases.append(f"WHEN {logit} IS NOT NULL THEN {_number(levels[-1])}")
    return "CASE " + "\n  ".join(cases) + " END"


def _of_logit(logit: str) -> _Binary:
    def log_expit(z: str) -> str:
        return f"CASE WHEN {z} < {_number(-EPSILON_LOGIT)} THEN {z} ELSE -LN(1e0 + {_exp(f'-{z}')}) END"

    return _Binary(logit, log_expit(logit), log_expit(f"(-{logit})"))


def _expit(logit: str) -> str:
    return f"1e0 / (1e0 + EXP(-{_clip(f'({logit})', -EPSILON_LOGIT, EPSILON_LOGIT)}))"


def _softmax(logits: list[str]) -> list[str]:
    return [f"1e0 / {_sum(_exp(f'{other} - {own}') for other in logits)}" for own in logits]


def _exp(value: str) -> str:
    return f"EXP({_clip(value, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)})"


def _probability(value: str) -> str:
    return _clip(value, EPSILON, 1 - EPSILON)


def _clip(value: str, low: float, high: float) -> str:
    """Not every engine has LEAST and GREATEST, and some that do skip a NULL."""
    least, most = _number(low), _number(high)
    return f"CASE WHEN {value} < {least} THEN {least} WHEN {value} > {most} THEN {most} ELSE {value} END"


def _sum(terms: Iterable[str]) -> str:
    return f"({' + '.join(terms)})"


def _mean(terms: Sequence[str]) -> str:
    return f"{_sum(terms)} / {_number(len(terms))}"


def _number(value: float) -> str:
    """With an exponent, to be a double and no decimal; in brackets, so that no "--" starts a comment."""
    text = repr(float(value))
    text += "" if "e" in text else "e0"
    return f"({text})" if text.startswith("-") else text


def _text(value: str) -> str:
    """To some engines a backslash is an escape. Doubled and then halved, it is one backslash to all."""
    quoted = "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
    return rf"REPLACE({quoted}, '\\', SUBSTR('\\', 1, 1))" if "\\" in value else quoted


def _identifier(name: str) -> str:
    """Left bare where it can be, since engines differ in how they quote."""
    return name if re.fullmatch(rf"{_NAME}(\.{_NAME})*", name) else '"' + name.replace('"', '""') + '"'


def _within_limit(sql: str) -> str:
    if len(sql) > MAX_CHARACTERS:
        raise ValueError(f"the SQL would be over {MAX_CHARACTERS:,} characters; use a smaller map")
    return sql

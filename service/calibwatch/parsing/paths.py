"""Dotted paths, such as ``payload.probabilities.1``, into decoded JSON."""

import re
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from pydantic_core import from_json


def steps_of(path: str) -> tuple[str, ...]:
    """``a.b[1]`` and ``a.b.1`` are one path."""
    return tuple(re.sub(r"\[(\d+)\]", r".\1", path).split("."))


def pluck(objects: list[Any], steps: Sequence[str]) -> list[Any]:
    """What each object holds at the end of the path, or None."""
    for step in steps:
        try:
            objects = list(map(dict.get, objects, repeat(step)))
        except TypeError:
            objects = [_step_into(each, step) for each in objects]
    return objects


def _step_into(value: Any, step: str) -> Any:
    """Envelopes and Redis entries often hold JSON as text."""
    if type(value) is str:
        try:
            value = from_json(value)
        except ValueError:
            return None
    if type(value) is dict:
        return value.get(step)
    return value[int(step)] if type(value) is list and step.isdecimal() and int(step) < len(value) else None

"""Checks on parameters, which may come from anyone as JSON."""

import reprlib

import numpy as np

from calib_core.arrays import Floats

PARAMETER_LIMIT = 1e18
MAX_CLASSES = 50_000
MAX_NUMBERS = 200_000


def number(name: str, value: object, least: float = -PARAMETER_LIMIT, most: float = PARAMETER_LIMIT) -> float:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        raise ValueError(f"{name} must be a number from {least:g} to {most:g}, not {shown(value)}")
    return float(value)


def listed(name: str, values: object, fewest: int, most: int) -> list[object]:
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if not isinstance(values, list | tuple) or not fewest <= len(values) <= most:
        count = fewest if fewest == most else f"{fewest} to {most}"
        came = len(values) if isinstance(values, list | tuple) else shown(values)
        raise ValueError(f"{name} must be a list of {count} items, not {came}")
    return list(values)


def numbers(name: str, values: object, fewest: int, most: int) -> Floats:
    label = f"each item of {name}"
    return frozen(np.array([number(label, value) for value in listed(name, values, fewest, most)]))


def frozen(array: Floats) -> Floats:
    array.flags.writeable = False
    return array


def shown(value: object) -> str:
    """Short however large or deep the value is."""
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge integer"
    return f"a {type(value).__name__}" if isinstance(value, list | tuple | dict) else reprlib.repr(value)

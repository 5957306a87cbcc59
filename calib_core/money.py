"""Expected against actual money: each row's amount, times its probability and times its outcome."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from calib_core.arrays import Floats, Ints

MAX_AMOUNT = 1e18
N_MONEY = 6
PRICED, AMOUNT, EXPECTED, ACTUAL, CHANCE, SQUARES = range(N_MONEY)
_DEVIATE = 1.959963984540054  # 95%, as the bins' intervals
SIZES = np.array([10.0**power for power in range(19)], np.float64)
"""The edges of the size classes of amounts. The first class is all under 1."""


def money_sums(probabilities: Floats, happened: Ints, weights: Floats | None, amounts: Floats) -> Floats:
    """The sums of each size class. An amount of 0 adds nothing."""
    stake, sizes = (
        amounts if weights is None else weights * amounts,
        SIZES.searchsorted(amounts, side="right"),
    )
    expected, actual = stake * probabilities, stake * happened
    terms = (amounts > 0, stake, expected, actual, expected * (stake - expected), (actual - expected) ** 2)
    return np.column_stack([np.bincount(sizes, term, len(SIZES) + 1) for term in terms])


def money_report(sums: Floats, dispersion: float = 1.0) -> dict[str, Any] | None:
    """None where no row has an amount. ``interval`` is of the ``difference``, actual less expected.

    Of the variance that the probabilities imply and the one observed, the larger is used, so that one large
    loss, or the lack of one, does not pass for proof. ``dispersion`` widens it for clusters.
    """
    if sums[PRICED] < 0.5:
        return None
    amount, expected, actual = sums[[AMOUNT, EXPECTED, ACTUAL]].clip(0).tolist()
    margin = _DEVIATE * math.sqrt(dispersion * max(sums[CHANCE], sums[SQUARES], 0.0))
    return {
        "n": round(sums[PRICED]),
        "amount": amount,
        "expected": expected,
        "actual": actual,
        "difference": actual - expected,
        "interval": [actual - expected - margin, actual - expected + margin],
    }


def sized_money_report(by_size: Floats, dispersion: float = 1.0) -> dict[str, Any] | None:
    """From sums for each size class, which it also lists."""
    whole, edges = money_report(by_size.sum(axis=0), dispersion), [0.0, *SIZES.tolist(), None]
    parts = [(at, money_report(sums, dispersion)) for at, sums in enumerate(by_size)]
    sizes = [{"lower": edges[at], "upper": edges[at + 1]} | part for at, part in parts if part]
    return whole and whole | {"by_size": sizes}


def standard_errors(money: Mapping[str, Any]) -> float:
    """How far a report's actual money is above the expected."""
    margin = money["interval"][1] - money["difference"]
    return float(_DEVIATE * money["difference"] / margin) if margin else 0.0

"""Thresholds and money as rows of a table, the same on a page and in a terminal."""

from collections.abc import Iterable, Mapping
from statistics import NormalDist
from typing import Any, NamedTuple

from calib_core.money import standard_errors
from calibwatch.pages.formats import UNDEFINED, count, figure, percent, score_range

Json = Mapping[str, Any]
FALSE_FINDING_RATE = 0.003
"""For each question put to the data: are the scores too high, too extreme, wrong in some segment, ..."""


class Sheet(NamedTuple):
    """A row's first cell names it, and its last is what is wrong, or nothing."""

    header: list[str]
    rows: list[list[str]]


def errors_needed(questions: int) -> float:
    """How many standard errors make a finding, where that many questions of one kind are asked."""
    return -NormalDist().inv_cdf(FALSE_FINDING_RATE / 2 / questions)


def sum_of_money(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    return f"{value:z,.0f}" if abs(value) >= 100 or not value else figure(value)


def threshold_name(threshold: float) -> str:
    return f"{100 * threshold:.10g}%"


def size_name(size: Json) -> str:
    if size["upper"] is None or not size["lower"]:
        return f"under {count(size['upper'])}" if size["upper"] else f"from {count(size['lower'])}"
    return f"{count(size['lower'])} to {count(size['upper'])}"


def gap_in_errors(part: Json) -> float:
    """About how many standard errors the observed rate is above the mean score, going by its 95% interval."""
    if not part["n"]:
        return 0.0
    gap = part["observed_rate"] - part["mean_score"]
    margin = abs(part["interval"][gap < 0] - part["observed_rate"])
    return float(1.96 * gap / margin) if margin else 0.0


def threshold_sheet(report: Json) -> Sheet:
    rows = []
    for each in report.get("thresholds", ()):
        name, near = threshold_name(each["threshold"]), each["near"]
        for label, part in (
            (f"Around {name} ({score_range(near)})", near),
            (f"{name} and above", each["above"]),
        ):
            shares = (percent(part[key]) for key in ("share", "mean_score", "observed_rate"))
            interval = " to ".join(map(percent, part["interval"])) if part["n"] else UNDEFINED
            label += ", estimated" * each.get("estimated", False)
            rows.append(
                [
                    label,
                    count(part["n"]),
                    *shares,
                    interval,
                    _finding(gap_in_errors(part), 2 * len(report["thresholds"])),
                ]
            )
    return Sheet(["Threshold", "Pairs", "Share", "Predicted", "Observed", "95% interval", ""], rows)


def money_sheet(report: Json) -> Sheet:
    money = report.get("money")
    sizes = money["by_size"] if money and len(money.get("by_size", ())) > 1 else []
    return _money_sheet("Amounts", [("All", money), *((size_name(each), each) for each in sizes)])


def segment_money_sheet(segments: Iterable[tuple[str, Json]], most: int) -> Sheet:
    """Those that are most clearly off."""
    moneys = [(name, each["money"]) for name, each in segments if each.get("money")]
    header, rows = _money_sheet("Segment", sorted(moneys, key=lambda each: -abs(standard_errors(each[1]))))
    return Sheet(header, rows[:most])


def _money_sheet(heading: str, moneys: list[tuple[str, Any]]) -> Sheet:
    rows = [
        [
            name,
            count(money["n"]),
            *(sum_of_money(money[key]) for key in ("amount", "expected", "actual", "difference")),
            " to ".join(map(sum_of_money, money["interval"])),
            _finding(standard_errors(money), len(moneys)),
        ]
        for name, money in moneys
        if money
    ]
    return Sheet([heading, "Pairs", "At stake", "Expected", "Actual", "Difference", "95% interval", ""], rows)


def _finding(errors: float, among: int) -> str:
    return "" if abs(errors) < errors_needed(among) else f"scores too {'low' if errors > 0 else 'high'}"


def flips_in_words(flips: Iterable[Json]) -> str:
    """Such as "of the latest 10,000 decisions, 3.1% flip at 2% (310 up, 0 down)"."""
    listed = list(flips)
    each_one = (
        f"{percent(each['share'])} flip at {threshold_name(each['threshold'])} "
        f"({each['up']:,} up, {each['down']:,} down)"
        for each in listed
    )
    return f"of {listed[0]['predictions']:,} recent decisions, {'; '.join(each_one)}" if listed else ""

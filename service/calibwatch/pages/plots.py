"""The geometry of the plots. ``templates/plots.html`` turns it into SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from calibwatch.pages.axes import (
    Axis,
    count_axis,
    linear_axis,
    logit_axis,
    probability_axis,
    time_axis,
    with_ends,
)
from calibwatch.pages.formats import seconds, time_unit

Json = dict[str, Any]
BinsByView = Mapping[str, Sequence[Json]]

_TAIL = 0.05
_CROWDED_SHARE = 0.8
_DECIDED_WITHIN_SECONDS = 120  # a refit may follow the last pair, once its delivery is seen to be whole
_HISTORY_TERMS = {
    "brier": ("Brier score", "the whole error; lower is better"),
    "reliability": ("Reliability", "what a refit can mend; lower is better"),
    "resolution": ("Resolution", "how well it separates; higher is better"),
    "uncertainty": ("Uncertainty", "set by the base rate alone"),
}


@dataclass(frozen=True)
class Frame:
    """Two axes laid on a canvas about as wide as a phone, so that its text stays legible there."""

    horizontal: Axis
    vertical: Axis
    height: int
    width: int = 380
    left: int = 58
    top: int = 16

    @property
    def right(self) -> int:
        return self.width - 22

    @property
    def bottom(self) -> int:
        return self.height - 38

    def x(self, value: float) -> float:
        return round(self.left + self.horizontal.share(value) * (self.right - self.left), 1)

    def y(self, value: float) -> float:
        return round(self.bottom - self.vertical.share(value) * (self.bottom - self.top), 1)

    def points(self, pairs: Sequence[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in pairs)


def occupied(bins: Sequence[Json]) -> list[Json]:
    return [each for each in bins if each["n"] and each["mean_score"] is not None]


def crowded(bins: Sequence[Json]) -> bool:
    """Whether most scores lie so near 0 or 1 that a linear axis would hide them."""
    near_an_end = sum(each["n"] for each in occupied(bins) if not _TAIL < each["mean_score"] < 1 - _TAIL)
    return near_an_end > _CROWDED_SHARE * sum(each["n"] for each in bins)


def on_logit_scale(report: Json) -> bool:
    return report["binning"] == "logit" or crowded(report["bins"])


def _score_axis(views: BinsByView, logit_scale: bool) -> Axis:
    bins = [each for view in views.values() for each in occupied(view)]
    inside = [each[key] for each in bins for key in ("mean_score", "observed_rate") if 0 < each[key] < 1]
    return (
        logit_axis(min(inside), max(inside))
        if inside and (logit_scale or crowded(bins))
        else probability_axis()
    )


def histogram_axis(bins: Sequence[Json], logit_scale: bool) -> Axis:
    filled = [each for each in bins if each["n"]]
    if not logit_scale:
        return probability_axis()
    return logit_axis(
        min(each["upper"] for each in filled) / 2, (1 + max(each["lower"] for each in filled)) / 2
    )


def delay(curve: Json) -> Json:
    size, unit = time_unit(curve["points"][-1]["seconds"])
    pairs = [(0, 0), *((each["seconds"] / size, each["share"]) for each in curve["points"])]
    frame = Frame(linear_axis(0, pairs[-1][0], steps=5), probability_axis(), height=220)
    return {"frame": frame, "line": frame.points(pairs), "unit": unit}


def reliability(views: BinsByView, binning: str) -> Json:
    axis = _score_axis(views, binning == "logit")
    frame = Frame(axis, with_ends(axis) if axis.low else axis, height=340)
    series = {view: occupied(bins) for view, bins in views.items()}
    lines = {}
    for view, bins in series.items():
        on_the_scale = (each for each in bins if axis.low <= each["observed_rate"] <= axis.high)
        lines[view] = frame.points([(each["mean_score"], each["observed_rate"]) for each in on_the_scale])
    return {"frame": frame, "series": series, "lines": lines, "logit_scale": axis.low > 0}


def histogram(views: BinsByView, axis: Axis) -> Json:
    counts = count_axis([each["n"] for bins in views.values() for each in bins])
    frame = Frame(axis, counts, height=340)
    bars = []
    for place, (view, bins) in enumerate(views.items()):
        for each in (each for each in bins if each["n"]):
            left, right = frame.x(each["lower"]), frame.x(each["upper"])
            width = max((right - left - 1) / len(views), 1)
            bars.append({"view": view, "x": left + 0.5 + place * width, "width": width, "bin": each})
    return {"frame": frame, "bars": bars, "log_scale": counts.low > 0}


def history(points: Sequence[Json], versions: Sequence[Json], incidents: Sequence[Json]) -> list[Json]:
    """One plot for each Brier term, all with the same incidents and versions marked."""
    points = [point for point in points if point["n"]]
    if not points:
        return []
    spans = [(seconds(point["from"]), seconds(point["to"])) for point in points]
    axis = times = time_axis(min(start for start, _ in spans), max(end for _, end in spans))
    places = [(start + end) / 2 for start, end in spans]
    counted = [0, *accumulate(point["n"] for point in points)]
    if by_pairs := len(set(places)) < len(places):  # an undated file comes all in one moment
        axis, places = linear_axis(0, counted[-1]), [(low + high) / 2 for low, high in pairwise(counted)]

    def place(time: float) -> float:
        return counted[sum(end < time for _, end in spans)] if by_pairs else time

    bands = []
    for each in incidents:
        start, end = (
            seconds(each["changed_at"]),
            seconds(each["cleared_at"]) if each["cleared_at"] else math.inf,
        )
        if end >= times.low and start <= times.high:
            bands.append((place(start), min(place(end), axis.high), each))
    dated = [(seconds(each["at"]), each) for each in versions if each["version"]]
    if by_pairs:  # a version is dated to the second, which does not place it among that second's points
        dated = [
            (at, each) for at, each in dated if sum(start < at + 1 and at <= end for start, end in spans) < 2
        ]
    marks = [
        (place(at), each) for at, each in dated if times.low <= at <= times.high + _DECIDED_WITHIN_SECONDS
    ]
    plots = []
    for term, (title, meaning) in _HISTORY_TERMS.items():
        series = {
            view: [
                (at, point[view][term])
                for point, at in zip(points, places, strict=True)
                if (point[view] or {}).get(term) is not None
            ]
            for view in ("raw", "served")
        }
        if values := [value for pairs in series.values() for _, value in pairs]:
            frame = Frame(axis, linear_axis(0, max(values)), height=220)
            plots.append(
                {
                    "title": title,
                    "meaning": meaning,
                    "frame": frame,
                    "series": series,
                    "bands": bands,
                    "across": "Pairs, in the order counted" if by_pairs else "",
                    "marks": _version_marks(frame, marks),
                }
            )
    return plots


def _version_marks(frame: Frame, versions: Sequence[tuple[float, Json]]) -> list[Json]:
    """Working back from the newest, those with room get a line, and those with more their number too."""
    marks: list[Json] = []
    free_until = float(frame.width)
    for at, version in sorted(versions, key=lambda each: -each[1]["version"]):
        x = frame.x(at)
        if not marks or marks[-1]["x"] - x >= 12:
            marks.append({"x": x, "version": version, "labelled": x <= free_until})
            free_until = x - 10 * len(f"v{version['version']} ") if x <= free_until else free_until
    return marks

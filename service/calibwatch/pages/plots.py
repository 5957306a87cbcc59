"""The geometry of the plots. ``templates/plots.html`` turns it into SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from calibwatch.pages.axes import Axis, count_axis, linear_axis, logit_axis, probability_axis, time_axis
from calibwatch.pages.formats import seconds, time_unit

Json = dict[str, Any]
BinsByView = Mapping[str, Sequence[Json]]

_TAIL = 0.05
_CROWDED_SHARE = 0.8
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


def _score_axis(views: BinsByView) -> Axis:
    bins = [each for view in views.values() for each in occupied(view)]
    inside = [each[key] for each in bins for key in ("mean_score", "observed_rate") if 0 < each[key] < 1]
    return logit_axis(min(inside), max(inside)) if inside and crowded(bins) else probability_axis()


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


def reliability(views: BinsByView) -> Json:
    axis = _score_axis(views)
    frame = Frame(axis, axis, height=340)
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
    times = time_axis(min(start for start, _ in spans), max(end for _, end in spans))
    bands = [
        (seconds(each["changed_at"]), seconds(each["cleared_at"]) if each["cleared_at"] else times.high, each)
        for each in incidents
    ]
    marks = [(seconds(each["at"]), each) for each in versions if each["version"]]
    plots = []
    for term, (title, meaning) in _HISTORY_TERMS.items():
        series = {
            view: [
                ((start + end) / 2, point[view][term])
                for point, (start, end) in zip(points, spans, strict=True)
                if (point[view] or {}).get(term) is not None
            ]
            for view in ("raw", "served")
        }
        if values := [value for pairs in series.values() for _, value in pairs]:
            frame = Frame(times, linear_axis(0, max(values)), height=220)
            plots.append(
                {
                    "title": title,
                    "meaning": meaning,
                    "frame": frame,
                    "series": series,
                    "bands": [band for band in bands if band[1] >= times.low],
                    "marks": _version_marks(frame, marks),
                }
            )
    return plots


def _version_marks(frame: Frame, versions: Sequence[tuple[float, Json]]) -> list[Json]:
    """Each gets a line; working back from the newest, those with room get their number too."""
    marks: list[Json] = []
    free_until = float(frame.width)
    for time, version in sorted(versions, key=lambda each: -each[1]["version"]):
        x = frame.x(time)
        if time >= frame.horizontal.low and not (marks and marks[-1]["x"] - x < 2):
            marks.append({"x": x, "version": version, "labelled": x <= free_until})
            free_until = x - 26 if x <= free_until else free_until
    return marks

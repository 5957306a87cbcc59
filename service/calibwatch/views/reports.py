"""Measures over a window, or over the predictions of some days."""

import numpy as np

from calib_core import report_from_cells
from calib_core.cells import COARSE_EDGES, EDGES
from calib_core.sums import COUNT, LOSS, WEIGHT
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.engine.windows.buckets import Bucket
from calibwatch.engine.windows.measures import measures_of
from calibwatch.engine.windows.tally import COARSE_STARTS, VIEWS
from calibwatch.engine.windows.windows import Window
from calibwatch.errors import NotFoundError
from calibwatch.settings import ModelSettings
from calibwatch.views.dates import Dates, select_days
from calibwatch.views.labels import label_view
from calibwatch.views.plain import View, rfc3339
from calibwatch.views.stakes import segments_money, stakes_view

# The served view lacks pairs whose version is unknown. With less of them, the two views are not compared.
SAME_PAIRS = 0.999
_COARSE_CELLS = len(COARSE_EDGES) - 1
_PER_SEGMENT = ("brier", "ece", "ece_noise_floor", "base_rate", "mean_score")


def window_of(model_version: ModelVersion, name: str, settings: ModelSettings, now: float) -> Window:
    if name != "all" and name not in settings.windows:
        raise NotFoundError(f"no window is called {name!r}; the model has {', '.join(settings.windows)}")
    return model_version.windows.select(name, now, model_version.head.shown)


def gain_view(model_version: ModelVersion, settings: ModelSettings) -> View | None:
    """How much lower the log loss of what was served is than that of the raw scores, over all pairs."""
    windows = model_version.windows
    sums = windows.bins(windows.select("all", 0, 0).buckets, windows.bins_for(settings))[:, 0].sum(axis=1)
    if not ((sums[:, WEIGHT] > 0).all() and sums[1, COUNT] > SAME_PAIRS * sums[0, COUNT]):
        return None
    raw, served = (sums[:, LOSS] / sums[:, WEIGHT]).tolist()
    return {"log_loss": raw - served, "raw": raw, "served": served, "pairs": round(sums[1, COUNT])}


def _select(
    model_version: ModelVersion,
    window: str | Dates,
    settings: ModelSettings,
    now: float,
    *,
    by_segment: bool,
) -> tuple[list[Bucket], View]:
    """The buckets, and what they cover."""
    if isinstance(window, Dates):
        return select_days(model_version.windows.days, window, by_segment=by_segment)
    buckets, start = window_of(model_version, window, settings, now)
    earliest = min((bucket.earliest for bucket in buckets), default=None)
    latest = max((bucket.latest for bucket in buckets), default=None)
    bounds = (earliest, latest) if start is None else (start, max(now, latest or now))
    return buckets, {"name": window, "from": rfc3339(bounds[0]), "to": rfc3339(bounds[1])}


def report_view(
    model: MonitoredModel,
    model_version: ModelVersion,
    settings: ModelSettings,
    now: float,
    window: str | Dates,
    view: str,
    segment: str | None,
) -> View:
    if segment is not None and segment not in model.segments.numbers:
        raise NotFoundError(
            f"no segment is called {segment!r}; write it as dimension:value, as the status does"
        )
    buckets, bounds = _select(model_version, window, settings, now, by_segment=segment is not None)
    number = model.segments.numbers.get(segment or "", 0)
    cells = model_version.windows.cells(buckets, number, view)
    edges, sums = (EDGES, cells[0]) if segment is None else (COARSE_EDGES, cells[0, :_COARSE_CELLS])
    if any(bucket.is_coarse for bucket in buckets):
        edges, sums = COARSE_EDGES, np.add.reduceat(sums, COARSE_STARTS)
    report = report_from_cells(
        edges,
        sums,
        class_sums=cells[1:, :_COARSE_CELLS] if len(cells) > 1 else None,
        bins=settings.bins,
        binning="mass" if settings.binning == "mass" else model_version.windows.bins_for(settings).binning,
    )
    for entry, label in zip(report.get("classes") or (), settings.classes, strict=False):
        entry["class"] = label
    return report | {
        **stakes_view(model_version, buckets, settings, view, number),
        "view": view,
        "segment": segment,
        "window": bounds,
        **label_view(model.labels(model_version, now)),
        "expected_brier": model_version.scores.expected_brier(model_version.watch.current.calibrator),
    }


def segments_view(
    model: MonitoredModel,
    model_version: ModelVersion,
    settings: ModelSettings,
    now: float,
    window: str | Dates,
    view: str,
) -> View:
    buckets, bounds = _select(model_version, window, settings, now, by_segment=True)
    windows = model_version.windows
    bins = windows.segment_bins(buckets, windows.bins_for(settings), model.segments.highest())
    measures, drifting = (
        measures_of(bins[:, VIEWS.index(view)]),
        model_version.watch.status().drifting_segments,
    )
    offsets = model_version.watch.current.calibrator.offsets
    offset_of = offsets.by_name() if offsets else {}
    segments = [
        {"segment": name, "n": round(measures["n"][number]), "alarm": number in drifting}
        | {measure: measures[measure][number] for measure in _PER_SEGMENT}
        | ({"offset": offset_of.get(name)} if offsets else {})
        for name, number in model.segments.numbers.items()
    ]
    moneys = segments_money(model_version, buckets, view, list(model.segments.numbers.values()))
    if any(moneys):
        segments = [each | {"money": money} for each, money in zip(segments, moneys, strict=True)]
    return {"segments": segments, "window": bounds}

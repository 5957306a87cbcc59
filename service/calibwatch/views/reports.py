"""Measures over a window."""

import numpy as np

from calib_core import report_from_cells
from calib_core.arrays import Floats
from calib_core.assemble import BRIER_TERMS
from calib_core.cells import COARSE_EDGES, EDGES
from calib_core.sums import binned_measures
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.engine.windows.tally import VIEWS
from calibwatch.engine.windows.windows import Window
from calibwatch.errors import NotFoundError
from calibwatch.settings import ModelSettings
from calibwatch.views.labels import label_view
from calibwatch.views.plain import View, rfc3339

_COARSE_CELLS = len(COARSE_EDGES) - 1
_OVER_TIME = ("brier", "reliability", "resolution", "uncertainty", "ece", "log_loss")
_PER_SEGMENT = ("brier", "ece", "ece_noise_floor", "base_rate", "mean_score")


def measures_of(bins: Floats) -> dict[str, Floats]:
    """Measures from ``Windows.bins``. As in a report, K classes' Brier terms are summed over the classes."""
    by_channel = binned_measures(bins)
    measures = {name: values[..., 0] for name, values in by_channel.items()}
    if bins.shape[-3] > 1:
        measures |= {name: by_channel[name][..., 1:].sum(axis=-1) for name in BRIER_TERMS}
    return measures


def window_of(
    model: MonitoredModel, model_version: ModelVersion, name: str, settings: ModelSettings, now: float
) -> Window:
    if name != "all" and name not in settings.windows:
        raise NotFoundError(f"no window is called {name!r}; the model has {', '.join(settings.windows)}")
    return model_version.windows.select(
        name, now, int(model.ledger.head.progress["pairs"][model_version.number])
    )


def report_view(
    model: MonitoredModel,
    model_version: ModelVersion,
    settings: ModelSettings,
    now: float,
    window: str,
    view: str,
    segment: str | None,
) -> View:
    if segment is not None and segment not in model.segments.numbers:
        raise NotFoundError(
            f"no segment is called {segment!r}; write it as dimension:value, as the status does"
        )
    buckets, start = window_of(model, model_version, window, settings, now)
    cells = model_version.windows.cells(buckets, model.segments.numbers.get(segment or "", 0), view)
    edges = EDGES if segment is None else COARSE_EDGES
    report = report_from_cells(
        edges,
        cells[0, : len(edges) - 1],
        class_sums=cells[1:, :_COARSE_CELLS] if len(cells) > 1 else None,
        bins=settings.bins,
        binning=settings.binning,
    )
    for entry, label in zip(report.get("classes") or (), settings.classes, strict=False):
        entry["class"] = label
    earliest = min((bucket.earliest for bucket in buckets), default=None)
    latest = max((bucket.latest for bucket in buckets), default=None)
    bounds = (earliest, latest) if start is None else (start, max(now, latest or now))
    return report | {
        "view": view,
        "segment": segment,
        "window": {"name": window, "from": rfc3339(bounds[0]), "to": rfc3339(bounds[1])},
        **label_view(model, model_version),
        "expected_brier": model_version.scores.expected_brier(model_version.watch.current.calibrator),
    }


def history_view(model_version: ModelVersion, settings: ModelSettings) -> View:
    """One point per bucket, by time, or by count where that shows more: a new model, or a backfill."""
    by_time, by_count = model_version.windows.by_time.buckets, model_version.windows.by_count.buckets
    is_spread = len({bucket.latest for bucket in by_count}) > len(by_time)
    buckets = by_count if is_spread and len(by_time) < 6 else by_time
    if not buckets:
        return {"points": []}
    bins = np.array([model_version.windows.bins([bucket], settings.bins) for bucket in buckets])
    starts = _even_starts(measures_of(bins)["n"][:, 0])
    measures = measures_of(np.add.reduceat(bins, starts))
    earliest = np.minimum.reduceat([bucket.earliest for bucket in buckets], starts).tolist()
    latest = np.maximum.reduceat([bucket.latest for bucket in buckets], starts).tolist()
    points = [
        {"from": rfc3339(earliest[i]), "to": rfc3339(latest[i]), "n": round(measures["n"][i, 0])}
        | {view: {name: measures[name][i, v] for name in _OVER_TIME} for v, view in enumerate(VIEWS)}
        for i in range(len(starts))
    ]
    return {"points": points}


def _even_starts(pairs: Floats) -> list[int]:
    """Where to cut buckets into points. A small bucket's reliability is noise that looks like drift."""
    enough = min(max(pairs.sum() / 40, 1000), pairs.sum() / 6, 20_000)
    starts, held = [], 0.0
    for index in reversed(range(len(pairs))):
        held += pairs[index]
        if held >= enough:
            starts.append(index)
            held = 0
    return [0, *reversed(starts[:-1])]


def segments_view(
    model: MonitoredModel,
    model_version: ModelVersion,
    settings: ModelSettings,
    now: float,
    window: str,
    view: str,
) -> View:
    buckets, _ = window_of(model, model_version, window, settings, now)
    bins = model_version.windows.segment_bins(buckets, settings.bins, len(model.segments.numbers))
    measures, drifting = (
        measures_of(bins[:, VIEWS.index(view)]),
        model_version.watch.status().drifting_segments,
    )
    segments = [
        {"segment": name, "n": round(measures["n"][number]), "alarm": number in drifting}
        | {measure: measures[measure][number] for measure in _PER_SEGMENT}
        for name, number in model.segments.numbers.items()
    ]
    return {"segments": segments}

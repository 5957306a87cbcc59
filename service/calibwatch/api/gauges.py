"""The models' metrics, in Prometheus's text format.

A thousand models are some 200,000 series, at which prometheus-client's object per sample takes seconds. So
these are computed for all models at once and written out a family at a time.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress, product
from typing import NamedTuple

import msgspec
import numpy as np

from calib_core.arrays import Floats
from calib_core.cells import fixed_edges
from calib_core.money import money_report
from calib_core.sums import COUNT, WEIGHT, bin_means
from calib_core.thresholds import threshold_figures
from calibwatch.api.families import (
    FAMILIES,
    LEAN_LACKS,
    LEAN_LACKS_AT,
    LEAN_LACKS_RAW,
    SEGMENT_MEASURES,
    VIEW_MEASURES,
    WINDOW_MEASURES,
)
from calibwatch.engine.join.layout import FATES
from calibwatch.engine.model import MAX_MODEL_VERSIONS, MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.engine.windows.buckets import Bucket
from calibwatch.engine.windows.measures import Bins, measures_of
from calibwatch.engine.windows.stakes import SIZE_ROWS, segment_row, summed_money
from calibwatch.engine.windows.tally import VIEWS
from calibwatch.settings import ModelSettings
from calibwatch.views.early_warning import delay_curve, standing_warning
from calibwatch.views.labels import waiting_for
from calibwatch.views.reports import SAME_PAIRS, window_of
from calibwatch.views.stakes import traffic_view

DETAIL_WINDOW = "24h"
HELD_BYTES = 4 << 20
"""Of bins that wait to be measured together: hundreds of binary models' worth, or a few with 100 classes."""
DELAY_SHARES = (0.5, 0.9, 0.99)
FULL_SECONDS = 86400
"""After an incident, a lean model version stays in full this long, to show whether the refit helped."""
_BOUNDS = ("estimate", "low", "high")


class _Window(NamedTuple):
    labels: str
    bins: Floats
    is_detailed: bool
    is_lean: bool


def _label(name: str, value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return f'{name}="{escaped}"'


class Gauges:
    """``add`` mostly copies, since the caller holds a lock; ``text`` does the rest."""

    def __init__(self, now: float) -> None:
        self._now = now
        self._labels: defaultdict[str, list[str]] = defaultdict(list)
        self._values: defaultdict[str, list[float]] = defaultdict(list)
        self._windows: defaultdict[tuple[Bins, tuple[int, ...]], list[_Window]] = defaultdict(list)
        self._segments: list[tuple[list[str], Floats]] = []
        self._held_bytes = 0
        self._is_lean = False
        """Of the model or model version that is being added."""

    def add(self, name: str, model: MonitoredModel, settings: ModelSettings) -> None:
        labels, totals = _label("model", name), model.totals()
        last_prediction_at, last_outcome_at = model.last_events()
        self._is_lean = settings.metrics == "lean"
        for fate in FATES:
            if fate != "pending" and (totals[fate] or fate == "rejected" or not self._is_lean):
                self._put(f'{labels},fate="{fate}"', events_total=totals[fate])
        self._put(
            labels,
            events_received_total=totals["received"],
            pending_events=totals["pending"],
            remembered_ids=totals["remembered"],
            sample_rate=model.sample_rate(settings),
            corrections_total=totals["corrections"],
            unknown_calibrator_version_total=totals["unknown_versions"],
            last_prediction_timestamp_seconds=last_prediction_at,
            last_outcome_timestamp_seconds=last_outcome_at,
        )
        self._put(f'{labels},limit="segments"', overflowed=model.segments.overflowed)
        is_full = len(model.model_versions) >= MAX_MODEL_VERSIONS
        self._put(f'{labels},limit="model_versions"', overflowed=is_full)
        for version, model_version in model.model_versions.items():
            own = f"{labels},{_label('model_version', version)}"
            self._is_lean = settings.metrics == "lean" and not self._had_incident(model_version)
            self._add_watch(own, model, model_version, settings)
            self._add_windows(own, model, model_version, settings)

    def _had_incident(self, model_version: ModelVersion) -> bool:
        ends = (each.cleared_at for each in model_version.watch.incidents)
        return any(end is None or end > self._now - FULL_SECONDS for end in ends)

    def _add_watch(
        self, labels: str, model: MonitoredModel, model_version: ModelVersion, settings: ModelSettings
    ) -> None:
        status, current, label_status = (
            model_version.watch.status(),
            model_version.watch.current,
            model.labels(model_version, self._now),
        )
        self._put(
            labels,
            drift_alarm=status.alarm,
            drift_evidence=status.evidence,
            retrain_needed=status.retrain,
            refit_not_helping=status.refit_not_helping,
            score_shift=model_version.scores.shifted_at is not None,
            early_warning=standing_warning(model_version) is not None,
            version_last_prediction_timestamp_seconds=model_version.head.last_prediction_at or None,
            calibrator_version=current.version,
            calibrator_pinned=status.pinned,
            calibrator_awaiting_approval=status.awaiting_approval is not None,
            calibrator_changed_timestamp_seconds=current.at,
            label_coverage=label_status.coverage,
            labels_stalled=label_status.is_stalled,
            expected_brier_score=model_version.scores.expected_brier(current.calibrator),
            alarms_total=status.alarms,
            map_being_confirmed=status.phase in ("confirming", "on_trial"),
            wandering=status.phase == "wandering",
            fallbacks_total=status.fallbacks,
            judged_pairs_total=status.judged,
        )
        if error := status.error:
            self._put(labels, error_mean_served=error.mean_served, error_observed=error.observed)
            self._put(f'{labels},bound="estimate"', error_logit=error.logit, error_slope=error.slope)
            self._put(f'{labels},bound="low"', error_logit=error.low, error_slope=error.slope_low)
            self._put(f'{labels},bound="high"', error_logit=error.high, error_slope=error.slope_high)
        self._put(f'{labels},result="promoted"', refits_total=status.promotions)
        for result, refits in (("rejected", status.rejections), ("rolled_back", status.rollbacks)):
            if refits or not self._is_lean:
                self._put(f'{labels},result="{result}"', refits_total=refits)
        if curve := delay_curve(model, model_version):
            for share, seconds in zip(DELAY_SHARES, curve.quantiles(DELAY_SHARES), strict=True):
                self._put(f'{labels},share="{share}"', label_delay_seconds=seconds)
        if waiting := waiting_for(model, label_status, status.judged, settings):
            self._put(f'{labels},cause="{waiting.cause}",setting="{waiting.setting or ""}"', cannot_judge=1)
        for segment, number in model.segments.numbers.items():
            drifting = number in status.drifting_segments
            self._put(f"{labels},{_label('segment', segment)}", segment_drift_alarm=drifting)

    def _add_windows(
        self, labels: str, model: MonitoredModel, model_version: ModelVersion, settings: ModelSettings
    ) -> None:
        detailed = DETAIL_WINDOW if DETAIL_WINDOW in settings.windows else settings.windows[0]
        scheme = model_version.windows.bins_for(settings)
        filled = {}
        for name in [detailed] if self._is_lean else dict.fromkeys(settings.windows):
            buckets, _ = window_of(model_version, name, settings, self._now)
            if not buckets:
                continue
            own, bins = f'{labels},window="{name}"', model_version.windows.bins(buckets, scheme)
            window = _Window(own, bins, name == detailed and not self._is_lean, self._is_lean)
            self._windows[scheme, bins.shape].append(window)
            filled[own] = buckets
            if any(bucket.stakes for bucket in buckets):
                self._add_money(
                    own, model_version, buckets, model.segments.numbers if window.is_detailed else {}
                )
            self._held_bytes += bins.nbytes
            if window.is_detailed and (segments := model.segments.numbers):
                by_segment = model_version.windows.segment_bins(buckets, scheme, model.segments.highest())
                names = [f"{own},{_label('segment', segment)}" for segment in segments]
                self._segments.append((names, by_segment[list(segments.values()), VIEWS.index("served")]))
                self._held_bytes += by_segment.nbytes
            if self._held_bytes > HELD_BYTES:
                self._measure_held()
        for each in traffic_view(model_version, settings):
            self._put(
                f'{labels},threshold="{each["threshold"]}"', threshold_traffic_share=each["share_above"]
            )
        if settings.thresholds and filled:
            self._add_thresholds(filled, model_version, settings.thresholds)

    def _add_money(
        self, labels: str, model_version: ModelVersion, buckets: list[Bucket], segments: dict[str, int]
    ) -> None:
        sums = summed_money(bucket.stakes for bucket in buckets)[:, VIEWS.index("served")]
        if money := money_report(sums[:SIZE_ROWS].sum(axis=0), model_version.dispersion()):
            self._put(labels, money_expected=money["expected"], money_actual=money["actual"])
            for bound, value in zip(_BOUNDS, (money["difference"], *money["interval"]), strict=True):
                self._put(f'{labels},bound="{bound}"', money_difference=value)
        for segment, number in segments.items():
            if segment_row(number) < len(sums) and (money := money_report(sums[segment_row(number)])):
                own = f"{labels},{_label('segment', segment)}"
                self._put(own, segment_money_expected=money["expected"], segment_money_actual=money["actual"])

    def _add_thresholds(
        self, windows: dict[str, list[Bucket]], model_version: ModelVersion, thresholds: tuple[float, ...]
    ) -> None:
        sums = np.array([model_version.windows.around(each, thresholds)[0] for each in windows.values()])
        figures = threshold_figures(sums[:, :, VIEWS.index("served")], model_version.dispersion())
        labels = [
            f'{window},threshold="{threshold}",scores="{scores}"'
            for window, threshold, scores in product(windows, thresholds, ("near", "above"))
        ]
        self._put_defined("threshold_pairs", labels, figures["n"], figures["n"])
        self._put_defined("threshold_mean_score", labels, figures["mean_score"], figures["n"])
        for bound, name in zip(_BOUNDS, ("observed_rate", "low", "high"), strict=True):
            bounded = [f'{each},bound="{bound}"' for each in labels]
            self._put_defined("threshold_observed_rate", bounded, figures[name], figures["n"])

    def _put(self, labels: str, **values: float | None) -> None:
        for family, value in values.items():
            is_left_out = self._is_lean and (family in LEAN_LACKS or LEAN_LACKS_AT.get(family) == value)
            if value is not None and not is_left_out:
                self._labels[family].append(labels)
                self._values[family].append(float(value))

    def _put_defined(self, family: str, labels: Sequence[str], values: Floats, defined: Floats) -> None:
        """``defined`` is positive where there is data."""
        kept = (np.isfinite(values) & (defined > 0)).ravel()
        self._labels[family] += compress(labels, kept.tolist())
        self._values[family] += values.ravel()[kept].tolist()

    def _measure_held(self) -> None:
        for (scheme, _), windows in self._windows.items():
            self._measure(windows, scheme)
        for labels, bins in self._segments:
            measures = measures_of(bins)
            for family, measure in SEGMENT_MEASURES.items():
                self._put_defined(family, labels, measures[measure], measures["n"])
        self._windows.clear()
        self._segments.clear()
        self._held_bytes = 0

    def text(self) -> Iterable[bytes]:
        self._measure_held()
        for family, text in FAMILIES.items():
            if labels := self._labels[family]:
                name, kind = f"calibwatch_{family}", "counter" if family.endswith("_total") else "gauge"
                numbers = msgspec.json.encode(self._values[family]).decode()[1:-1].split(",")
                parts = [f"{name}{{", "", "} ", "", "\n"] * len(labels)
                parts[1::5], parts[3::5] = labels, numbers
                yield f"# HELP {name} {text}\n# TYPE {name} {kind}\n".encode()
                yield "".join(parts).encode()

    def _measure(self, windows: list[_Window], scheme: Bins) -> None:
        sums = np.array([window.bins for window in windows])
        measures = measures_of(sums)
        by_window = [window.labels for window in windows]
        by_view = [f'{labels},view="{view}"' for labels in by_window for view in VIEWS]
        is_lean = np.array([[window.is_lean] for window in windows])
        for family, measure in VIEW_MEASURES.items():
            lacks = [family in LEAN_LACKS or (view == "raw" and family in LEAN_LACKS_RAW) for view in VIEWS]
            self._put_defined(family, by_view, measures[measure], measures["n"] * ~(is_lean & lacks))
        for family, measure in WINDOW_MEASURES.items():
            self._put_defined(family, by_window, measures[measure][:, 0], measures["n"][:, 0])
        raw, served = measures["log_loss"].T
        self._put_defined(
            "log_loss_gain", by_window, raw - served, measures["n"][:, 1] - SAME_PAIRS * measures["n"][:, 0]
        )

        detailed = [window.is_detailed for window in windows]
        bins = sums[detailed][:, :, 0]
        digits = 2 if scheme.binning == "width" else 6
        edges = [f"{edge:.{digits}f}" for edge in fixed_edges(*scheme)[:-1]]
        tails = [f',view="{view}",bin="{edge}"' for view in VIEWS for edge in edges]
        by_bin = [labels + tail for labels in compress(by_window, detailed) for tail in tails]
        mean_score, observed_rate, *_ = bin_means(bins)
        self._put_defined("bin_mean_score", by_bin, mean_score, bins[..., WEIGHT])
        self._put_defined("bin_observed_rate", by_bin, observed_rate, bins[..., WEIGHT])
        self._put_defined("bin_pairs", by_bin, bins[..., COUNT], bins[..., WEIGHT])

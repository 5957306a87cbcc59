"""One training of a model: its windows, its drift watch and its calibrators."""

from collections.abc import Callable

import msgspec
import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calib_core.calibrators import Calibrator
from calib_core.scores import checked_logits, checked_scores, to_logits, to_probabilities
from calib_core.watch import ScoreWatch, Settled, Watch, WatchPolicy
from calibwatch.engine.join.layout import UNKNOWN_VERSION
from calibwatch.engine.join.ledger import Remembered
from calibwatch.engine.labels.missing import hide_incomplete_segments
from calibwatch.engine.windows.tally import Pairs
from calibwatch.engine.windows.windows import Windows
from calibwatch.intake.batch import CURRENT_VERSION, IS_LOGIT, TIME_STATED
from calibwatch.settings import ModelSettings

Transform = Callable[[Floats], Floats]


class ModelVersionHead(msgspec.Struct):
    """``number`` is how the ledger's rows refer to the model version."""

    number: int
    watch: Watch
    scores: ScoreWatch
    segment_missing: Floats = msgspec.field(default_factory=lambda: np.zeros(0))


class ModelVersion:
    def __init__(self, head: ModelVersionHead, windows: Windows) -> None:
        self.head, self.windows = head, windows
        self.number, self.watch, self.scores = head.number, head.watch, head.scores

    @staticmethod
    def start(number: int, width: int, at: float) -> "ModelVersion":
        width = max(width, 1)
        return ModelVersion(
            ModelVersionHead(number, Watch.start(width, at), ScoreWatch.start(width)), Windows(width)
        )

    def reshaped(self, width: int) -> "ModelVersion":
        """One that has seen no score yet, for scores of this width, with the versions it was given."""
        model_version = ModelVersion.start(self.number, width, self.watch.versions[0].at)
        for version in self.watch.versions[1:]:
            model_version.watch.register(version.calibrator, version.at, version.reason)
        if self.watch.status().pinned:
            model_version.watch.pin(self.watch.current.at)
        return model_version

    def judge(
        self, rows: Remembered, changes: Records, clocks: Floats, settings: ModelSettings
    ) -> list[tuple[int, int]]:
        """Show settled rows to the watch. Returns (event, version) for each change of the current map."""
        logits = logits_of(rows.values, rows.rows["flags"])
        if rows.segments.shape[1]:
            missing = self.head.segment_missing
            if (more := int(rows.segments.max()) + 1 - len(missing)) > 0:
                missing = self.head.segment_missing = np.append(missing, np.zeros(more))
            signs = np.ascontiguousarray(changes["sign"])
            hide_incomplete_segments(missing, rows.segments, logits.reshape(rows.values.shape), signs)
        if not changes["sign"].all():
            kept = changes["sign"].nonzero()[0]
            rows, changes, logits = rows.take(kept), changes[kept], logits[kept]
        known_at = clocks[changes["event"]]
        is_undated = (rows.rows["time"] == known_at) & (rows.rows["flags"] & TIME_STATED == 0)
        settled = Settled(
            logits,
            np.ascontiguousarray(changes["outcome"]),
            _weights(rows),
            np.ascontiguousarray(rows.rows["time"]),
            np.floor(known_at),
            rows.segments,
            changes["sign"],
            known_at,
            (np.diff(known_at, append=np.inf) > 0) | is_undated,
            np.zeros(len(changes), bool),
        )
        promotions = self.watch.observe(settled, watch_policy(settings))
        return [(int(changes["event"][row]), version) for row, version in promotions]

    @staticmethod
    def stamp(claimed: Ints, events: Ints, before: int, promotions: list[tuple[int, int]]) -> Ints:
        """The version that served each prediction: the one claimed, or else the one current as it came in."""
        current: Ints | int = before
        if promotions:
            at, versions = zip(*promotions, strict=True)
            current = np.array([before, *versions])[np.searchsorted(at, events)]
        return np.where(
            claimed == CURRENT_VERSION, current, np.where(claimed > current, UNKNOWN_VERSION, claimed)
        )

    def serve(self, values: Floats, flags: Ints, versions: Ints) -> Floats:
        """What each version made of its rows; NaN where the version is unknown."""
        if versions.min() == versions.max():
            return _apply(self._calibrator(int(versions[0])), values, flags)
        served = np.empty_like(values)
        order = np.argsort(versions, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(versions[order])) + 1):
            served[own] = _apply(self._calibrator(int(versions[own[0]])), values[own], flags[own])
        return served

    def _calibrator(self, number: int) -> Calibrator | None:
        version = self.watch.version(number) if number >= 0 else None
        return version.calibrator if version else None

    def count(self, rows: Remembered, changes: Records, now: int, total: int, settings: ModelSettings) -> int:
        """Add pairs to the windows, or take corrected ones out. Returns how many had outlived their map."""
        flags, probabilities = rows.rows["flags"], np.empty((2, *rows.values.shape))
        probabilities[0] = _by_kind(rows.values, flags, checked_scores, to_probabilities).reshape(
            rows.values.shape
        )
        probabilities[1] = self.serve(rows.values, flags, rows.rows["version"])
        outcomes, signs = np.ascontiguousarray(changes["outcome"]), np.ascontiguousarray(changes["sign"])
        served = ~np.isnan(probabilities[1, :, 0])
        pairs = Pairs.of(probabilities, served, outcomes, _weights(rows), signs, rows.segments)
        positions = total - ((total - rows.rows["position"].astype(np.int64)) & 0xFFFFFFFF)
        times = np.ascontiguousarray(rows.rows["time"])
        self.windows.add(pairs, times, times + rows.rows["pair_lag"], positions, now, total, settings)
        return int(signs[~served & (rows.rows["version"] >= 0)].sum())


def watch_policy(settings: ModelSettings) -> WatchPolicy:
    budget = (settings.events_per_false_alarm, settings.time_per_false_alarm)
    return WatchPolicy(settings.tolerance, *budget, settings.refit, settings.refit_methods)


def logits_of(values: Floats, flags: Ints) -> Floats:
    return _by_kind(values, flags, to_logits, checked_logits)


def _apply(calibrator: Calibrator | None, values: Floats, flags: Ints) -> Floats:
    if calibrator is None:
        return np.full_like(values, np.nan)
    return _by_kind(values, flags, calibrator.apply, calibrator.apply_logits).reshape(values.shape)


def _by_kind(values: Floats, flags: Ints, on_scores: Transform, on_logits: Transform) -> Floats:
    """Transform rows that may be scores or logits. A binary model's one column becomes a plain array."""
    values = values[:, 0] if values.shape[1] == 1 else values
    is_logit = flags & IS_LOGIT > 0
    logits = np.count_nonzero(is_logit)
    if logits in (0, len(values)):
        return on_logits(values) if logits else on_scores(values)
    result = np.empty_like(values)
    result[is_logit], result[~is_logit] = on_logits(values[is_logit]), on_scores(values[~is_logit])
    return result


def _weights(rows: Remembered) -> Floats:
    return rows.weights if len(rows.weights) else np.ones(len(rows.rows))

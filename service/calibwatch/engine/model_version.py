"""One training of a model: its windows, its drift watch and its calibrators."""

from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from calib_core.arrays import Floats, Ints, Records, first, record_at
from calib_core.scores import checked_logits, checked_scores, to_logits, to_probabilities
from calib_core.watch import ScoreWatch, Watch, WatchPolicy
from calib_core.watch.detect.dispersion import Clusters
from calibwatch.engine.join.layout import POSITION_UNKNOWN, UNKNOWN_VERSION
from calibwatch.engine.join.ledger import Ledger
from calibwatch.engine.join.remembered import Remembered
from calibwatch.engine.labels.deliveries import End
from calibwatch.engine.labels.queue import Queue, QueueHead, Released
from calibwatch.engine.labels.reorder import HeldRows
from calibwatch.engine.labels.withdrawal import withdraw_for_lag
from calibwatch.engine.segments import SegmentTable
from calibwatch.engine.traffic import Flips, Traffic
from calibwatch.engine.windows.buckets import BEGINNING
from calibwatch.engine.windows.tally import Pairs
from calibwatch.engine.windows.windows import Windows
from calibwatch.intake.batch import CURRENT_VERSION, IS_LOGIT
from calibwatch.settings import ModelSettings

# Smaller parts keep the working set in the processor's cache; larger ones spend less in Python.
ROWS_AT_ONCE, VALUES_AT_ONCE = 1 << 15, 1 << 18
Transform = Callable[[Floats], Floats]


class ModelVersionHead(msgspec.Struct):
    """``number`` is how the ledger's rows refer to the model version. Windows have had ``shown`` pairs."""

    number: int
    watch: Watch
    scores: ScoreWatch
    queue: QueueHead
    created_at: float
    """Tells one life of the model version from another, so it stays when the clock is set back."""
    shown: int = 0
    last_prediction_at: int = 0
    traffic: Traffic | None = None


class ModelVersion:
    def __init__(
        self, head: ModelVersionHead, windows: Windows, held: dict[int, HeldRows] | None = None
    ) -> None:
        self.head, self.windows, self.queue = head, windows, Queue(head.queue, held)
        self.number, self.watch, self.scores = head.number, head.watch, head.scores
        self.segments = SegmentTable()
        """Its model's, which sets it."""

    @staticmethod
    def start(number: int, width: int, at: float) -> "ModelVersion":
        width = max(width, 1)
        return ModelVersion(
            ModelVersionHead(
                number, Watch.start(width, at), ScoreWatch.start(width), QueueHead.start(at), at
            ),
            Windows(width),
        )

    def reshaped(self, width: int) -> "ModelVersion":
        """One that has seen no score yet, for scores of this width, with the versions it was given."""
        head = ModelVersion.start(self.number, width, self.head.created_at).head
        head.watch = self.watch.reshaped(width)
        reshaped = ModelVersion(head, Windows(width))
        reshaped.segments = self.segments
        return reshaped

    def note_chosen_map(self, ledger: Ledger) -> None:
        """The current map was chosen on knowledge later than every prediction in hand."""
        ledger.note_chosen_map(self.number)
        self.queue.note_chosen_map()

    def judge(self, released: Released, rows: Remembered, settings: ModelSettings) -> list[tuple[int, int]]:
        """Show released rows to the watch. Returns (event, version) for each change of the current map."""
        changes: list[tuple[int, int]] = []
        start, step = 0, rows_at_once(rows.values.shape[1])
        too_soon = released.ends["was_too_soon"].nonzero()[0].tolist()
        for end in [*too_soon, len(released.ends)]:
            stop = int(released.queued["end"].searchsorted(end, side="right"))
            for low in range(start, stop, step):
                part = slice(low, min(low + step, stop))
                changes += self._observe(
                    released.queued[part], released.timed[part], rows.part(part), settings
                )
            if end < len(released.ends):
                withdraw_for_lag(self.watch, record_at(released.ends, end, End), watch_policy(settings))
                changes.append((int(released.ends["event"][end]), self.watch.current.version))
            start = stop
        return changes

    def _observe(
        self, queued: Records, timed: Records, rows: Remembered, settings: ModelSettings
    ) -> Iterator[tuple[int, int]]:
        for part in self.queue.of_this_regime(queued, self.watch):
            own = rows.part(part) if isinstance(part, slice) else rows.take(part)
            logits = logits_of(own.values, own.rows["flags"])
            parts = self.queue.settled(queued[part], timed[part], own, logits, self.watch, settings.tolerance)
            for settled, events in parts:
                promotions = self.watch.observe(settled, watch_policy(settings), self.segments)
                yield from ((int(events[row]), version) for row, version in promotions)

    @staticmethod
    def stamp(claimed: Ints, events: Ints, before: int, promotions: list[tuple[int, int]]) -> Ints:
        """The version that served each prediction: the one claimed, or else the one current as it came in."""
        current: Ints | int = before
        if not promotions and not np.count_nonzero(claimed != CURRENT_VERSION):
            return np.full_like(claimed, before)
        if promotions:
            at, versions = zip(*promotions, strict=True)
            current = np.array([before, *versions])[np.searchsorted(at, events)]
        return np.where(
            claimed == CURRENT_VERSION, current, np.where(claimed > current, UNKNOWN_VERSION, claimed)
        )

    def serve(self, rows: Remembered) -> Floats:
        """What each version made of its rows; NaN where the version is unknown."""
        versions = rows.rows["version"]
        if not np.count_nonzero(versions != versions[0]):
            return self._apply(rows)
        served = np.empty_like(rows.values)
        order = np.argsort(versions, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(versions[order])) + 1):
            served[own] = self._apply(rows.take(own))
        return served

    def _apply(self, rows: Remembered) -> Floats:
        """They have one version."""
        number = int(rows.rows["version"][0])
        if not (version := self.watch.version(number) if number >= 0 else None):
            return np.full_like(rows.values, np.nan)
        calibrator = version.calibrator
        served = _by_kind(rows.values, rows.rows["flags"], calibrator.apply, calibrator.apply_logits)
        if calibrator.offsets:
            served = self.segments.shifted(served, calibrator.offsets, rows.served_segments())
        return served.reshape(rows.values.shape)

    def note_traffic(self, ledger: Ledger, places: Ints, version: int) -> None:
        """These rows are its newest predictions, which came while that version was current."""
        if len(places):
            traffic = self.head.traffic or Traffic.start(ledger.width, version)
            rows, self.head.traffic = ledger.columns.take(places[-traffic.capacity :]), traffic
            logits = logits_of(rows.values, rows.rows["flags"])
            traffic.add(logits, self.serve(rows), rows.window_weights(), rows.segments)

    def note_flips(self, newest: int, settings: ModelSettings) -> None:
        """Count what each new version, up to this one, changes for the predictions that came before it."""
        if (traffic := self.head.traffic) and newest > traffic.noted_version:
            for number in range(traffic.noted_version + 1, newest + 1):
                if (old := self.watch.version(number - 1)) and (new := self.watch.version(number)):
                    maps = old.calibrator, new.calibrator
                    traffic.flips[number] = traffic.flipped(*maps, settings.thresholds, self.segments)
            traffic.noted_version = newest
            while traffic.flips and not self.watch.version(oldest := next(iter(traffic.flips))):
                del traffic.flips[oldest]

    def flips(self, version: int) -> list[Flips]:
        return self.head.traffic.flips.get(version, []) if self.head.traffic else []

    def dispersion(self) -> float:
        """How many times noisier clusters make its outcomes, as the drift test has measured."""
        return max(float(first(self.watch.state.test.clusters, Clusters).dispersion), 1.0)

    def count(self, rows: Remembered, changes: Records, now: int, settings: ModelSettings) -> int:
        """Add pairs to the windows, or take them out. Returns how many had outlived their map."""
        flags, probabilities = rows.rows["flags"], np.empty((2, *rows.values.shape))
        probabilities[0] = _by_kind(rows.values, flags, checked_scores, to_probabilities).reshape(
            rows.values.shape
        )
        probabilities[1] = self.serve(rows)
        outcomes, signs = np.ascontiguousarray(changes["outcome"]), np.ascontiguousarray(changes["sign"])
        served, total = ~np.isnan(probabilities[1, :, 0]), self.head.shown
        pairs = Pairs.of(probabilities, served, outcomes, rows.window_weights(), signs, rows.segments)
        if settings.thresholds or len(rows.amounts):
            pairs = pairs._replace(amounts=rows.amounts, thresholds=settings.thresholds)
        positions = total - ((total - rows.rows["position"].astype(np.int64)) & 0xFFFFFFFF)
        positions[rows.rows["marks"] & POSITION_UNKNOWN > 0] = BEGINNING
        times = np.ascontiguousarray(rows.rows["time"])
        self.windows.add(pairs, times, times + rows.rows["pair_lag"], positions, now, total, settings)
        if np.count_nonzero(served) == len(served):
            return 0
        return int(signs[~served & (rows.rows["version"] >= 0)].sum())


def rows_at_once(width: int) -> int:
    return min(ROWS_AT_ONCE, VALUES_AT_ONCE // max(width, 1))


def watch_policy(settings: ModelSettings) -> WatchPolicy:
    budget = (settings.events_per_false_alarm, settings.time_per_false_alarm)
    return WatchPolicy(
        settings.tolerance,
        *budget,
        settings.refit,
        settings.refit_methods,
        settings.min_time_between_versions,
        settings.calibrate_by,
    )


def logits_of(values: Floats, flags: Ints) -> Floats:
    return _by_kind(values, flags, to_logits, checked_logits)


def _by_kind(values: Floats, flags: Ints, on_scores: Transform, on_logits: Transform) -> Floats:
    """Transform rows that may be scores or logits. A binary model's one column becomes a plain array."""
    values = values[:, 0] if values.shape[1] == 1 else values
    logits = np.count_nonzero(kinds := flags & IS_LOGIT)
    if logits in (0, len(values)):
        return on_logits(values) if logits else on_scores(values)
    result, is_logit = np.empty_like(values), kinds > 0
    result[is_logit], result[~is_logit] = on_logits(values[is_logit]), on_scores(values[~is_logit])
    return result

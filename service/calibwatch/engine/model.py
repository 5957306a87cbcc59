"""One model: its events pass through the join, the watch and the windows, in that order."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count, pairwise
from typing import Literal, NamedTuple

import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calibwatch.engine.after_join import judge_and_count
from calibwatch.engine.clock import ARRIVAL, arrivals_of
from calibwatch.engine.early_warning import EarlyWarning
from calibwatch.engine.history import LoadedHistory, replayed_at
from calibwatch.engine.join.checkpoint import LedgerHead
from calibwatch.engine.join.index import INDEX_BYTES_A_ROW
from calibwatch.engine.join.layout import COUNTS, NO_MODEL_VERSION, UNKNOWN_VERSION
from calibwatch.engine.join.ledger import Ledger
from calibwatch.engine.labels import backlog
from calibwatch.engine.labels.corrections import note_withdrawal
from calibwatch.engine.labels.deliveries import QUEUED
from calibwatch.engine.labels.feed import note_gap
from calibwatch.engine.labels.status import LabelStatus, label_status
from calibwatch.engine.labels.withdrawal import withdraw_for_corrections
from calibwatch.engine.model_version import ROWS_AT_ONCE, ModelVersion, rows_at_once, watch_policy
from calibwatch.engine.records import HistoryPart
from calibwatch.engine.segments import SegmentTable, most_segments
from calibwatch.engine.timeline import HEARTBEAT_SECONDS
from calibwatch.intake.batch import EVENT, REJECTED, Batch, first_appearances, misfit_reason, misfits
from calibwatch.intake.validate import Rejection
from calibwatch.settings import TICKS_TO_DOWNTIME, ModelSettings

MAX_MODEL_VERSIONS = 250  # a row has one byte for it
TOO_MANY_VERSIONS = f"the model has {MAX_MODEL_VERSIONS} model versions; delete those that are retired"
MAX_WARNINGS = 8  # more keeps older ones, and lengthens every status
# A model at rest goes without a tick for this share of its wait, up to a heartbeat. More writes less to an
# idle store, and lets a longer outage count towards the wait.
REST_SHARE = 0.001
TWO_SCORES_FOR_ONE = (
    "Events have two scores, and this model is binary, so the second is taken. A 0.1.0 client that passes "
    "two may serve them uncalibrated: pass the positive class's score, or upgrade it."
)
NO_AMOUNT = "Some amounts are not numbers from 0 to 1e18. Their predictions count, but not as money."
Limit = Literal["max_ids", "scores", "id_memory_mb"]
_TOO_LATE = Rejection("timestamp", "history must come before the model's live events")
_REPLAYED = np.empty(0, np.int64)
_NO_EVENTS = Batch(np.empty(0, EVENT), np.empty(0), {})


class Taken(NamedTuple):
    """``versions`` has the calibrator version of each new prediction, and a negative number elsewhere."""

    versions: Ints
    rejections: dict[int, Rejection]


class _Numbered(NamedTuple):
    """Events with the numbers of their model versions, and of the segments of those that are predictions."""

    batch: Batch
    model_versions: Ints
    segments: Records

    def after(self, taken: int) -> "_Numbered":
        (rest,) = self.batch.cut([taken, len(self.batch)])
        scored = np.count_nonzero(self.batch.events["width"][:taken])
        return _Numbered(rest, self.model_versions[taken:], self.segments[scored:])


class MonitoredModel:
    def __init__(
        self,
        ledger: Ledger | None = None,
        segments: SegmentTable | None = None,
        model_versions: dict[str, ModelVersion] | None = None,
    ) -> None:
        self.ledger = Ledger(LedgerHead.empty()) if ledger is None else ledger
        self.segments = segments or SegmentTable()
        self.model_versions = model_versions or {}
        for each in self.model_versions.values():
            each.segments = self.segments
        self.early = EarlyWarning()
        self.history = LoadedHistory()
        self.thinned_by: Limit | None = None
        self.saved_keys: set[str] = set()
        self.saved_digests: dict[str, int] = {}
        self.warnings: dict[str, float] = {}
        """What looked wrong with its feeds, and when it last did."""

    def warn(self, warnings: Iterable[str], at: float) -> None:
        latest = sorted((self.warnings | dict.fromkeys(warnings, at)).items(), key=lambda each: each[1])
        self.warnings = dict(latest[-MAX_WARNINGS:])

    def take(
        self, batch: Batch, received: Floats, settings: ModelSettings, requests: Ints = _REPLAYED
    ) -> Taken:
        """Take this model's events, each received at its own time, and in its request unless replayed."""
        if len(requests) and self.history.is_loading:
            self.history.is_loading, clock = False, self.ledger.clock
            note_gap(self.ledger.feed, clock.now - clock.downtime, int(received[0]) - clock.downtime)
        arrivals = arrivals_of(self.ledger.head.state["clock"], batch.events, received, requests)
        if len(requests):
            backlog.mark(self.ledger.head.state["backlog"], batch.events, arrivals)
        taken = Taken(np.full(len(batch), UNKNOWN_VERSION, np.int32), {})
        bounds = {*range(0, len(batch), rows_at_once(len(batch.values) // len(batch))), len(batch)}
        if self._has_no_scores():
            bounds.add(int(np.argmax(batch.events["width"] > 0)))
        # The reorder buffers are measured at fixed events, so that it cannot matter how the log is read.
        step, counts = min(settings.max_ids // 8 + 1, ROWS_AT_ONCE), self.ledger.counts
        most_held = self._queued() + len(self.ledger) + len(batch)
        if may_fill := most_held > self.ledger.capacity(settings):
            bounds.update(range(-counts.received % step, len(batch), step))
        for low, high, part in self._between_looks(batch, sorted(bounds), _seconds(arrivals), settings):
            rejections = self._take_part(part, arrivals[low:high], settings, taken.versions[low:high])
            taken.rejections.update((low + place, why) for place, why in rejections.items())
            if may_fill and counts.received % step == 0:
                self._keep_to_capacity(self._queued(), settings)
        return taken

    def load_history(
        self, batch: Batch, part: HistoryPart, positions: Ints, settings: ModelSettings
    ) -> dict[int, Rejection]:
        """Replay the events of a history that the model has not had."""
        received = replayed_at(batch)
        first = self.history.admit(part.name, positions, received, self.ledger.counts.received)
        if first == len(batch):
            return {}
        if not self.history.is_loading:
            return dict.fromkeys(range(first, len(batch)), _TOO_LATE)
        (rest,) = batch.cut([first, len(batch)])
        rejections = self.take(rest, received[first:], settings).rejections
        if part.ends_at is not None:
            self.tick(part.ends_at, settings, is_last=True)
        return {first + place: why for place, why in rejections.items()}

    def tick(self, now: float, settings: ModelSettings, *, is_last: bool = False) -> None:
        """Let time pass. With ``is_last``, no more is to come of any open delivery."""
        clock, arrivals = self.ledger.clock, np.zeros(1, ARRIVAL)
        clock.received = max(clock.received, now)
        clock.known_since = min(clock.known_since, clock.received)
        arrivals["received"], arrivals["latest"] = clock.received, clock.latest
        arrivals["ends_request"], arrivals["is_last"] = True, is_last
        self.early.look_if_due(
            math.floor(clock.received), self.model_versions.values(), self.ledger, settings
        )
        nothing = _Numbered(_NO_EVENTS, np.empty(0, np.uint8), np.empty((0, 0), np.uint16))
        self._join(nothing, arrivals, settings, np.empty(0, np.int32))

    def end_deliveries(self, now: float, settings: ModelSettings) -> None:
        """Whoever asks for a refit has sent what it is to rest on, unless that is half of a sorted export."""
        queues = [each.queue for each in self.model_versions.values() if each.queue.delivery.is_open]
        if queues and not self.history.is_loading and not any(queue.looks_sorted() for queue in queues):
            self.tick(now, settings, is_last=True)

    def seconds_between_ticks(self, now: float, settings: ModelSettings) -> float:
        """0 if a tick would change it. Otherwise ticks only show that the service is up while its ids age.

        Time stands where history ends, until live events come.
        """
        if self.history.is_loading:
            return math.inf
        queues = (each.queue for each in self.model_versions.values())
        if self.ledger.needs_time(now, settings) or any(queue.needs_time() for queue in queues):
            return _seconds_at_rest(settings) if self.is_at_rest(now, settings) else 0
        return HEARTBEAT_SECONDS if len(self.ledger) else math.inf

    def is_at_rest(self, now: float, settings: ModelSettings) -> bool:
        """For one in which something waits: whether this tick can be left out, and so need not be saved."""
        is_queued = any(each.queue.needs_time() for each in self.model_versions.values())
        return not is_queued and now < self.early.due_at and self.ledger.is_at_rest(now, settings)

    def discount(self, start: float, end: float, settings: ModelSettings) -> bool:
        """The log has nothing between these times, so the service was down. Says if that changes anything.

        A model at rest is ticked more rarely, so it takes a longer gap to show that.
        """
        is_brief = end - start <= TICKS_TO_DOWNTIME * _seconds_at_rest(settings)
        if self.history.is_loading or (is_brief and len(self.ledger) and self.is_at_rest(start, settings)):
            return False
        queues = [each.queue for each in self.model_versions.values() if each.queue.needs_time()]
        for queue in queues:
            queue.discount(start, end)
        return self.ledger.discount(start, end) or bool(queues)

    def thin(self, rows: int, limit: Limit, settings: ModelSettings) -> None:
        """Leave well under this many rows, unless there are fewer already."""
        ledger = self.ledger
        if self.rows_held() >= max(rows, 1):
            is_kept = ledger.rows_to_keep(rows * 3 // 4, settings)
            self.early.thin(ledger, is_kept)
            ledger.keep_only(is_kept)
            for each in self.model_versions.values():
                each.queue.buffer.thin(ledger.sampling, self.sample_rate(settings))
            self.thinned_by = limit

    def rows_held(self) -> int:
        return max(len(self.ledger), self._queued())

    def id_bytes(self) -> int:
        """What thinning can free: the ledger, and the pairs that wait for their turn."""
        row = self.ledger.columns.row_bytes()
        return int(len(self.ledger) * (row + INDEX_BYTES_A_ROW) + self._queued() * (row + QUEUED.itemsize))

    def _queued(self) -> int:
        return sum(len(each.queue.buffer) for each in self.model_versions.values())

    def _keep_to_capacity(self, rows: int, settings: ModelSettings) -> None:
        if rows > (capacity := self.ledger.capacity(settings)):
            self.thin(capacity, "max_ids" if capacity == settings.max_ids else "scores", settings)

    def sample_rate(self, settings: ModelSettings) -> float:
        return min(settings.sample_rate, self.ledger.ceiling())

    def labels(self, model_version: ModelVersion, now: float) -> LabelStatus:
        now = self.ledger.clock.now if self.history.is_loading else now
        return label_status(self.ledger, model_version.queue, model_version.number, now)

    @property
    def width(self) -> int:
        """1 for a binary model, else the number of classes; 0 until a score has come."""
        return self.ledger.width

    def totals(self) -> dict[str, int]:
        """What became of the model's events."""
        totals: dict[str, int] = dict(
            zip(COUNTS.names or (), self.ledger.head.state["counts"].item(), strict=True)
        )
        totals["pairs"] = int(self.ledger.head.progress["pairing"]["pairs"].sum())
        totals["backfilled"] = sum(each.queue.backfilled() for each in self.model_versions.values())
        return totals | {"remembered": len(self.ledger)}

    def unmatched_outcomes(self) -> int:
        """Those that wait for a prediction; while none has ever found one, those that have expired too."""
        return self.ledger.unmatched() if self.totals()["pairs"] else int(self.ledger.feed.outcomes)

    def last_events(self) -> tuple[int | None, int | None]:
        """When the latest prediction and the latest outcome were received."""
        feed = self.ledger.feed
        return int(feed.last_prediction_at) or None, int(feed.last_outcome_at) if feed.outcomes else None

    def set_width(self, width: int) -> None:
        """The first score fixes the shape. A map that fits any shape may have been registered before it."""
        self.model_versions |= {name: each.reshaped(width) for name, each in self.model_versions.items()}
        self.ledger.set_width(width)

    def open_model_version(self, name: str, at: float) -> ModelVersion:
        used = {model_version.number for model_version in self.model_versions.values()}
        number = next(free for free in count() if free not in used)
        self.ledger.open_model_version(number)
        self.model_versions[name] = ModelVersion.start(number, self.ledger.width, at)
        self.model_versions[name].segments = self.segments
        return self.model_versions[name]

    def close_model_version(self, name: str) -> None:
        self.early.outlooks.pop(self.model_versions[name].number, None)
        self.ledger.close_model_version(self.model_versions.pop(name).number)

    def _between_looks(
        self, batch: Batch, edges: list[int], clocks: Ints, settings: ModelSettings
    ) -> Iterator[tuple[int, int, Batch]]:
        """The batch, cut at these edges and wherever the early warning takes a look."""
        for (low, high), rest in zip(pairwise(edges), batch.cut(edges), strict=True):
            while low < high:
                self.early.look_if_due(
                    float(clocks[low]), self.model_versions.values(), self.ledger, settings
                )
                size = self.early.events_before_look(rest.events["outcome"], clocks[low:high], settings)
                part, rest = (rest, rest) if low + size == high else rest.cut([0, size, high - low])
                yield low, low + size, part
                low += size

    def _has_no_scores(self) -> bool:
        return not (
            self.ledger.feed.last_prediction_at or self.ledger.head.progress["pairing"]["pairs"].any()
        )

    def _in_own_shape(self, batch: Batch, at: float) -> Batch:
        """A binary map may have been fitted on two columns, so it leaves a model free to send two."""
        first = int(batch.events["width"][0])
        if (first and not self.ledger.width) or (first == 2 > self.ledger.width and self._has_no_scores()):
            with suppress(ValueError):  # The map is too large to be written for two columns.
                self.set_width(first)
        if self.ledger.width == 2:
            return batch.in_two_columns()
        if self.ledger.width == 1 and (narrowed := batch.in_one_column()) is not batch:
            self.warn([TWO_SCORES_FOR_ONE], math.floor(at))
            return narrowed
        return batch

    def _take_part(
        self, batch: Batch, arrivals: Records, settings: ModelSettings, versions: Ints
    ) -> dict[int, Rejection]:
        batch = self._in_own_shape(batch, float(arrivals["received"][-1]))
        events, rejections = batch.events, {}
        if len(batch.amounts) and (unreadable := np.isnan(batch.amounts)).any():
            self.warn([NO_AMOUNT], math.floor(arrivals["received"][unreadable][-1]))
        if width := self.ledger.width:
            for place in misfits(events, width).nonzero()[0].tolist():
                if not events["flags"][place] & REJECTED:
                    rejections[place] = Rejection("shape", misfit_reason(events[place], width))
            batch = batch.rejecting(rejections)
        scored = (batch.events["width"] > 0).nonzero()[0]
        model_versions = self._number_model_versions(batch, scored, arrivals["received"])
        if len(self.model_versions) >= MAX_MODEL_VERSIONS:
            is_refused = model_versions[scored] == NO_MODEL_VERSION
            turned_away, scored = scored[is_refused], scored[~is_refused]
            rejections |= dict.fromkeys(turned_away.tolist(), Rejection("limit", TOO_MANY_VERSIONS))
            batch = batch.rejecting(rejections)
        limit = most_segments(settings.max_segments, width)
        segments = self.segments.number_rows(
            events["segments"][scored], batch.names["segments"], arrivals["received"][scored], limit
        )
        self._join(_Numbered(batch, model_versions, segments), arrivals, settings, versions)
        return rejections

    def _number_model_versions(self, batch: Batch, scored: Ints, received: Floats) -> Ints:
        names, places = batch.names["model_version"], batch.events["model_version"]
        numbers = np.full(len(names), NO_MODEL_VERSION, np.uint8)
        own, lasts = places[scored], np.zeros(len(names), np.int64)
        lasts[own] = scored
        for first, place in first_appearances(own, len(names)):
            if names[place] not in self.model_versions and len(self.model_versions) < MAX_MODEL_VERSIONS:
                self.open_model_version(names[place], float(math.floor(received[scored[first]])))
            if model_version := self.model_versions.get(names[place]):
                numbers[place] = model_version.number
                model_version.head.last_prediction_at = math.floor(received[lasts[place]])
        return numbers.take(places)

    def _join(self, events: _Numbered, arrivals: Records, settings: ModelSettings, versions: Ints) -> None:
        """Fills in ``versions``."""
        ledger, done = self.ledger, 0
        while True:
            joined = ledger.join(*events, arrivals[done:], settings)
            for model_version in self.model_versions.values():
                own = joined if len(self.model_versions) == 1 else joined.of(model_version.number)
                judge_and_count(model_version, own, ledger, self.early, settings, versions[done:])
                if len(own.settled):
                    self.early.note_settled(
                        model_version.number, ledger.columns.rows["time"][own.settled["row"]]
                    )
            if len(joined.placed) and self.early.is_observing(ledger, settings):
                weights, clocks = events.batch.events["weight"], _seconds(joined.arrivals)
                self.early.observe(ledger, joined.placed, weights, joined.counted, clocks, settings)
            if not joined.must_resume:
                return
            if ledger.corrections.calls_for_withdrawal:
                for each in self.model_versions.values():
                    withdraw_for_corrections(each.watch, each.scores, ledger, watch_policy(settings))
                note_withdrawal(ledger.corrections, ledger.clock.now)
            self._keep_to_capacity(len(ledger), settings)
            events, done = events.after(len(joined.placed)), done + len(joined.arrivals)


def _seconds_at_rest(settings: ModelSettings) -> float:
    return min(HEARTBEAT_SECONDS, REST_SHARE * min(settings.horizon, settings.maturity or math.inf))


def _seconds(arrivals: Records) -> Ints:
    seconds: Ints = np.floor(arrivals["received"]).astype(np.int64)
    return seconds

"""One model: its events pass through the join, the watch and the windows, in that order."""

from collections.abc import Iterable, Iterator
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calibwatch.engine.early_warning import EarlyWarning
from calibwatch.engine.join.layout import NO_MODEL_VERSION, NO_ROOM, UNKNOWN_VERSION
from calibwatch.engine.join.ledger import Joined, Ledger, LedgerHead
from calibwatch.engine.model_version import ModelVersion, logits_of
from calibwatch.engine.segments import MAX_SEGMENTS_TIMES_CLASSES, SegmentTable
from calibwatch.intake.batch import EVENT, REJECTED, Batch, first_appearances, misfit_reason, misfits
from calibwatch.intake.validate import Rejection, full_reason
from calibwatch.settings import ModelSettings

MAX_MODEL_VERSIONS = 250
MAX_WARNINGS = 8
VALUES_AT_ONCE = 1 << 18
EVENTS_AT_ONCE = 1 << 15  # keeps the working set in the processor's cache
_NO_EVENTS = Batch(np.empty(0, EVENT), np.empty(0), {})


class Taken(NamedTuple):
    """``versions`` has the calibrator version of each new prediction, and a negative number elsewhere."""

    versions: Ints
    rejections: dict[int, Rejection]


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
        self.early = EarlyWarning()
        self.saved_buckets: set[str] = set()
        self.warnings: dict[str, float] = {}
        """What looked wrong with its feeds, and when it last did."""

    def warn(self, warnings: Iterable[str], at: float) -> None:
        latest = sorted((self.warnings | dict.fromkeys(warnings, at)).items(), key=lambda each: each[1])
        self.warnings = dict(latest[-MAX_WARNINGS:])

    def take(self, batch: Batch, received: Floats, settings: ModelSettings) -> Taken:
        """Take this model's events, each received at its own time."""
        clocks = np.maximum.accumulate(
            np.maximum(np.floor(received).astype(np.int64), self.ledger.state["clock"])
        )
        taken = Taken(np.full(len(batch), UNKNOWN_VERSION, np.int32), {})
        bounds = {*range(0, len(batch), self._rows_at_once(len(batch.values) // len(batch))), len(batch)}
        if not self.ledger.width:
            bounds.add(int(np.argmax(batch.events["width"] > 0)))
        for low, high, part in self._between_looks(batch, sorted(bounds), clocks, settings):
            rejections = self._take_part(
                part, clocks[low:high], received[low:high], settings, taken.versions[low:high]
            )
            taken.rejections.update((low + place, why) for place, why in rejections.items())
        return taken

    def tick(self, now: float, settings: ModelSettings) -> None:
        clocks = np.array([max(int(now), self.ledger.state["clock"])])
        self.early.look_if_due(float(clocks[0]), self.model_versions.values(), self.ledger, settings)
        model_versions, segments = np.empty(0, np.uint8), np.empty((0, 0), np.uint16)
        self._follow(
            self.ledger.join(_NO_EVENTS, model_versions, segments, clocks, settings),
            clocks.astype(float),
            settings,
        )

    def set_width(self, width: int) -> None:
        """The first score fixes the shape. A map that fits any shape may have been registered before it."""
        self.ledger.set_width(width)
        for name, model_version in self.model_versions.items():
            self.model_versions[name] = model_version.reshaped(width)

    def open_model_version(self, name: str, at: float) -> ModelVersion:
        used = {model_version.number for model_version in self.model_versions.values()}
        number = next(free for free in count() if free not in used)
        self.ledger.open_model_version(number)
        self.model_versions[name] = ModelVersion.start(number, self.ledger.width, at)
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

    def _take_part(
        self, batch: Batch, clocks: Ints, received: Floats, settings: ModelSettings, versions: Ints
    ) -> dict[int, Rejection]:
        events, rejections = batch.events, {}
        if not self.ledger.width and events["width"][0]:
            self.set_width(int(events["width"][0]))
        if self.ledger.width == 2:
            batch = batch.in_two_columns()
            events = batch.events
        if width := self.ledger.width:
            for place in (misfits(events, width) & (events["flags"] & REJECTED == 0)).nonzero()[0].tolist():
                rejections[place] = Rejection("shape", misfit_reason(events[place], width))
            batch = batch.rejecting(rejections)
        model_versions = self._number_model_versions(batch, clocks)
        if (
            turned_away := ((model_versions == NO_MODEL_VERSION) & (batch.events["width"] > 0)).nonzero()[0]
        ).size:
            reason = f"the model has {MAX_MODEL_VERSIONS} model versions; delete those that are retired"
            rejections |= dict.fromkeys(turned_away.tolist(), Rejection("limit", reason))
            batch = batch.rejecting(rejections)
        limit = min(settings.max_segments, MAX_SEGMENTS_TIMES_CLASSES // max(width, 1))
        scored = batch.events["width"].nonzero()[0]
        segments = self.segments.number_rows(events["segments"][scored], batch.names["segments"], limit)

        joined = self.ledger.join(batch, model_versions, segments, clocks, settings)
        self._follow(joined, np.maximum(received, clocks), settings, versions)
        self.early.observe(self.ledger, joined.placed, events["weight"], joined.counted, clocks, settings)
        for place in (joined.placed == NO_ROOM).nonzero()[0].tolist():
            rejections[place] = Rejection("limit", full_reason(self.ledger.capacity(settings)))
        return rejections

    def _number_model_versions(self, batch: Batch, clocks: Ints) -> Records:
        names, places = batch.names["model_version"], batch.events["model_version"]
        scored = batch.events["width"].nonzero()[0]
        numbers = np.full(len(names), NO_MODEL_VERSION, np.uint8)
        for first, place in first_appearances(places[scored], len(names)):
            if names[place] not in self.model_versions and len(self.model_versions) < MAX_MODEL_VERSIONS:
                self.open_model_version(names[place], float(clocks[scored[first]]))
            if model_version := self.model_versions.get(names[place]):
                numbers[place] = model_version.number
        return numbers.take(places)

    def _follow(
        self, joined: Joined, clocks: Floats, settings: ModelSettings, versions: Ints | None = None
    ) -> None:
        """Judge what settled, which tells what served each new prediction, which the windows need."""
        ledger, rows = self.ledger, self.ledger.columns.rows
        new = (joined.placed >= 0).nonzero()[0]
        new_numbers = rows["model_version"][joined.placed[new]]
        for model_version in self.model_versions.values():
            before, promotions = model_version.watch.current.version, []
            for changes in self._parts(joined.settled, model_version):
                settled = ledger.columns.take(changes["row"])
                promotions += model_version.judge(settled, changes, clocks, settings)
                self.early.note_settled(model_version.number, settled.rows["time"])
            if versions is not None and len(events := new[new_numbers == model_version.number]):
                places = joined.placed[events]
                stamps = model_version.stamp(rows["version"][places], events, before, promotions)
                rows["version"][places] = versions[events] = stamps
                ledger.state["unknown_versions"] += np.count_nonzero(stamps == UNKNOWN_VERSION)
                logits = logits_of(ledger.columns.values.take(places, 0), rows["flags"][places])
                weights = ledger.columns.weights
                model_version.scores.observe(
                    logits, rows["time"][places], weights[places] if len(weights) else 1.0
                )
            for changes in self._parts(joined.counted, model_version):
                total = int(ledger.head.progress["pairs"][model_version.number])
                pairs = ledger.columns.take(changes["row"])
                ledger.state["unknown_versions"] += model_version.count(
                    pairs, changes, int(clocks[-1]), total, settings
                )

    def _parts(self, changes: Records, model_version: ModelVersion) -> Iterator[Records]:
        own = (
            changes
            if len(self.model_versions) == 1
            else changes[changes["model_version"] == model_version.number]
        )
        step = self._rows_at_once(self.ledger.width)
        return (own[start : start + step] for start in range(0, len(own), step))

    @staticmethod
    def _rows_at_once(width: int) -> int:
        return min(EVENTS_AT_ONCE, VALUES_AT_ONCE // max(width, 1))

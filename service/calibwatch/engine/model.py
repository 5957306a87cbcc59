"""One model: its events pass through the join, the watch and the windows, in that order."""

from collections.abc import Iterator
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from calib_core.arrays import Floats, Ints, Records
from calibwatch.engine.layout import NO_LINE, NO_ROOM, UNKNOWN_VERSION
from calibwatch.engine.ledger import Joined, Ledger, LedgerHead
from calibwatch.engine.line import Line, logits_of
from calibwatch.engine.segments import MAX_SEGMENTS_TIMES_CLASSES, SegmentTable
from calibwatch.intake.batch import EVENT, REJECTED, Batch, first_appearances, misfit_reason, misfits
from calibwatch.intake.validate import Rejection, full_reason
from calibwatch.settings import ModelSettings

MAX_LINES = 250
VALUES_AT_ONCE = 1 << 18
EVENTS_AT_ONCE = 1 << 15  # keeps the working set in the processor's cache
_NO_EVENTS = Batch(np.empty(0, EVENT), np.empty(0), {})


class Taken(NamedTuple):
    """``versions`` has the calibrator version of each new prediction, and a negative number elsewhere."""

    versions: Ints
    rejections: dict[int, Rejection]


class Model:
    def __init__(
        self,
        ledger: Ledger | None = None,
        segments: SegmentTable | None = None,
        lines: dict[str, Line] | None = None,
    ) -> None:
        self.ledger = Ledger(LedgerHead.empty()) if ledger is None else ledger
        self.segments = segments or SegmentTable()
        self.lines = lines or {}
        self.saved_buckets: set[str] = set()

    def take(self, batch: Batch, received: Floats, settings: ModelSettings) -> Taken:
        """Take this model's events, each received at its own time."""
        clocks = np.maximum.accumulate(
            np.maximum(np.floor(received).astype(np.int64), self.ledger.state["clock"])
        )
        taken = Taken(np.full(len(batch), UNKNOWN_VERSION, np.int32), {})
        bounds = {*range(0, len(batch), self._rows_at_once(len(batch.values) // len(batch))), len(batch)}
        if not self.ledger.width:
            bounds.add(int(np.argmax(batch.events["width"] > 0)))
        edges = sorted(bounds)
        for (low, high), part in zip(pairwise(edges), batch.cut(edges), strict=True):
            rejections = self._take_part(part, clocks[low:high], settings, taken.versions[low:high])
            taken.rejections.update((low + place, why) for place, why in rejections.items())
        return taken

    def tick(self, now: float, settings: ModelSettings) -> None:
        clocks = np.array([max(int(now), self.ledger.state["clock"])])
        lines, segments = np.empty(0, np.uint8), np.empty((0, 0), np.uint16)
        self._follow(self.ledger.join(_NO_EVENTS, lines, segments, clocks, settings), clocks, settings)

    def set_width(self, width: int) -> None:
        """The first score fixes the shape. A map that fits any shape may have been registered before it."""
        self.ledger.set_width(width)
        for name, line in self.lines.items():
            self.lines[name] = line.reshaped(width)

    def open_line(self, name: str, at: float) -> Line:
        used = {line.number for line in self.lines.values()}
        number = next(free for free in count() if free not in used)
        self.ledger.open_line(number)
        self.lines[name] = Line.start(number, self.ledger.width, at)
        return self.lines[name]

    def close_line(self, name: str) -> None:
        self.ledger.close_line(self.lines.pop(name).number)

    def _take_part(
        self, batch: Batch, clocks: Ints, settings: ModelSettings, versions: Ints
    ) -> dict[int, Rejection]:
        events, rejections = batch.events, {}
        if not self.ledger.width and events["width"][0]:
            self.set_width(int(events["width"][0]))
        if width := self.ledger.width:
            for place in (misfits(events, width) & (events["flags"] & REJECTED == 0)).nonzero()[0].tolist():
                rejections[place] = Rejection("shape", misfit_reason(events[place], width))
            batch = batch.rejecting(rejections)
        lines = self._number_lines(batch, clocks)
        if (lineless := ((lines == NO_LINE) & (batch.events["width"] > 0)).nonzero()[0]).size:
            reason = f"the model has {MAX_LINES} model versions; delete those that are retired"
            rejections |= dict.fromkeys(lineless.tolist(), Rejection("limit", reason))
            batch = batch.rejecting(rejections)
        limit = min(settings.max_segments, MAX_SEGMENTS_TIMES_CLASSES // max(width, 1))
        scored = batch.events["width"].nonzero()[0]
        segments = self.segments.number_rows(events["segments"][scored], batch.names["segments"], limit)

        joined = self.ledger.join(batch, lines, segments, clocks, settings)
        self._follow(joined, clocks, settings, versions)
        for place in (joined.placed == NO_ROOM).nonzero()[0].tolist():
            rejections[place] = Rejection("limit", full_reason(self.ledger.capacity(settings)))
        return rejections

    def _number_lines(self, batch: Batch, clocks: Ints) -> Records:
        names, places = batch.names["model_version"], batch.events["model_version"]
        scored = batch.events["width"].nonzero()[0]
        numbers = np.full(len(names), NO_LINE, np.uint8)
        for first, place in first_appearances(places[scored], len(names)):
            if names[place] not in self.lines and len(self.lines) < MAX_LINES:
                self.open_line(names[place], float(clocks[scored[first]]))
            if line := self.lines.get(names[place]):
                numbers[place] = line.number
        return numbers.take(places)

    def _follow(
        self, joined: Joined, clocks: Ints, settings: ModelSettings, versions: Ints | None = None
    ) -> None:
        """Judge what settled, which tells what served each new prediction, which the windows need."""
        ledger, rows = self.ledger, self.ledger.columns.rows
        new = (joined.placed >= 0).nonzero()[0]
        new_lines = rows["line"][joined.placed[new]]
        for line in self.lines.values():
            before, promotions = line.watch.current.version, []
            for changes in self._parts(joined.settled, line):
                promotions += line.judge(ledger.columns.take(changes["row"]), changes, clocks, settings)
            if versions is not None and len(events := new[new_lines == line.number]):
                places = joined.placed[events]
                stamps = line.stamp(rows["version"][places], events, before, promotions)
                rows["version"][places] = versions[events] = stamps
                ledger.state["unknown_versions"] += np.count_nonzero(stamps == UNKNOWN_VERSION)
                logits = logits_of(ledger.columns.values.take(places, 0), rows["flags"][places])
                weights = ledger.columns.weights
                line.scores.observe(logits, rows["time"][places], weights[places] if len(weights) else 1.0)
            for changes in self._parts(joined.counted, line):
                total = int(ledger.head.lines["pairs"][line.number])
                pairs = ledger.columns.take(changes["row"])
                ledger.state["unknown_versions"] += line.count(
                    pairs, changes, int(clocks[-1]), total, settings
                )

    def _parts(self, changes: Records, line: Line) -> Iterator[Records]:
        own = changes if len(self.lines) == 1 else changes[changes["line"] == line.number]
        step = self._rows_at_once(self.ledger.width)
        return (own[start : start + step] for start in range(0, len(own), step))

    @staticmethod
    def _rows_at_once(width: int) -> int:
        return min(EVENTS_AT_ONCE, VALUES_AT_ONCE // max(width, 1))

"""Exact reports of rows, given at once or chunk by chunk."""

import copy
import warnings
from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

from calib_core.arrays import Ints
from calib_core.assemble import Report
from calib_core.cells import check_binning
from calib_core.collect import Collector
from calib_core.predicted_label import warn_if_of_predicted_label
from calib_core.rows import Classes, Rows, checked_rows
from calib_core.segments import Segments, lookalike_warning, members
from calib_core.thresholds import checked_thresholds

MAX_SEGMENTS = 100


class ShownReport(dict[str, Any]):
    """A report that draws itself in a notebook."""

    def _repr_html_(self) -> str | None:
        """The drawing is the page's. Where only the client is installed, the notebook prints the dict."""
        try:
            from calibwatch.pages import notebook_view
        except ImportError:
            return None
        return notebook_view(self)


def report(
    outcomes: ArrayLike,
    *,
    scores: ArrayLike | None = None,
    logits: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    amounts: ArrayLike | None = None,
    segments: Segments = None,
    thresholds: Iterable[float] = (),
    classes: Classes = None,
    bins: int = 10,
    binning: str = "width",
    max_segments: int = MAX_SEGMENTS,
) -> Report:
    """Every measure of calibration, as a JSON-ready dict in which what is undefined is None.

    With `thresholds` it says how the scores fare around and above each, and with `amounts` in money.

    >>> round(report([True, False, True], scores=[0.8, 0.3, 0.6])["brier"], 6)
    0.096667
    """
    builder = ReportBuilder(
        thresholds=thresholds, classes=classes, bins=bins, binning=binning, max_segments=max_segments
    )
    builder._add(checked_rows(outcomes, scores, logits, weights, classes, amounts), segments)
    return builder._report(binned_only=False)


def binned_report(
    outcomes: ArrayLike,
    *,
    scores: ArrayLike | None = None,
    logits: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    amounts: ArrayLike | None = None,
    segments: Segments = None,
    thresholds: Iterable[float] = (),
    classes: Classes = None,
    bins: int = 10,
    binning: str = "width",
    max_segments: int = MAX_SEGMENTS,
) -> Report:
    """The quick part of `report`: all but AUC, CORP, the log loss's parts, the slope and the tests."""
    builder = ReportBuilder(
        thresholds=thresholds, classes=classes, bins=bins, binning=binning, max_segments=max_segments
    )
    builder._add(checked_rows(outcomes, scores, logits, weights, classes, amounts), segments)
    return builder._report(binned_only=True)


class ReportBuilder:
    """`report` for data that comes in chunks. Of K scores a row it keeps one, unless binning by mass."""

    def __init__(
        self,
        *,
        thresholds: Iterable[float] = (),
        classes: Classes = None,
        bins: int = 10,
        binning: str = "width",
        max_segments: int = MAX_SEGMENTS,
    ) -> None:
        check_binning(bins, binning)
        self._classes, self._bins, self._binning, self._max_segments = classes, bins, binning, max_segments
        self._thresholds = checked_thresholds(thresholds)
        self._kind: str | None = None
        self._width = 1
        self._overall = self._collector()
        self._segments: dict[str, Collector] | None = None

    def add(
        self,
        outcomes: ArrayLike,
        *,
        scores: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        amounts: ArrayLike | None = None,
        segments: Segments = None,
    ) -> None:
        """Take in a chunk, whose arrays the caller may then reuse. A refused chunk changes nothing."""
        self._add(
            copy.deepcopy(checked_rows(outcomes, scores, logits, weights, self._classes, amounts)), segments
        )

    def report(self) -> Report:
        """The report of all the chunks so far."""
        return self._report(binned_only=False)

    def _add(self, rows: Rows, segments: Segments) -> None:
        kind = _kind_of(rows.width, are_logits=rows.are_logits)
        if self._kind not in (None, kind):
            raise ValueError(f"this chunk has {kind}, but the earlier ones had {self._kind}")
        rows = rows.binary_if_two()
        found = None if segments is None else self._members(segments, len(rows))
        if self._kind is None:
            self._kind, self._width = kind, rows.width
            self._overall = self._collector()
        self._overall.add(rows)
        if found is not None:
            self._segments = self._segments or {}
            for name, indexes in found:
                if name not in self._segments:
                    self._segments[name] = self._collector()
                self._segments[name].add(rows[indexes])

    def _collector(self) -> Collector:
        return Collector(self._width, self._bins, self._binning, self._thresholds)

    def _members(self, segments: Segments, rows: int) -> list[tuple[str, Ints]]:
        found = members(segments, rows)
        count = len({name for name, _ in found}.union(self._segments or ()))
        if count > self._max_segments:
            raise ValueError(
                f"there are at least {count} segments, and the limit is {self._max_segments}: "
                "group the rare values, or raise max_segments"
            )
        return found

    def _report(self, *, binned_only: bool) -> Report:
        names = range(self._width) if self._classes is None else self._classes
        result = self._overall.report(names, binned_only=binned_only)
        if self._kind == _kind_of(1, are_logits=False):
            warn_if_of_predicted_label(self._overall.channel(), stacklevel=3)
        if self._segments is not None:
            if warning := lookalike_warning(self._segments):
                warnings.warn(warning, stacklevel=3)
            result["segments"] = {
                name: ShownReport(self._segments[name].report(names, binned_only=binned_only))
                for name in sorted(self._segments)
            }
        return ShownReport(result)


def _kind_of(width: int, *, are_logits: bool) -> str:
    return f"{width} column(s) of {'logits' if are_logits else 'scores'}"

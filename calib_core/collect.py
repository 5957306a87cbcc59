"""What an exact report has to keep of the rows of one segment."""

from collections.abc import Hashable, Sequence

import numpy as np

from calib_core.assemble import Report, Table, assemble
from calib_core.cells import equal_mass_starts, fixed_edges
from calib_core.groups import Groups
from calib_core.money import N_MONEY, SIZES, money_sums, sized_money_report
from calib_core.rows import MISSING, Rows
from calib_core.scores import chunks, for_row_sums
from calib_core.sums import CERTAIN_WRONG, LOSS, N_SUMS
from calib_core.tally import add_class_sums, binary_sums, loss_sums
from calib_core.thresholds import threshold_reports, zone_edges


class Collector:
    """Keeps one score a row (for K classes the top label's), and sums for each class.

    Only equal-mass bins need all K scores of every row, since their edges are known last.
    """

    def __init__(self, width: int, bins: int, binning: str, thresholds: tuple[float, ...]) -> None:
        self._width, self._bins, self._binning, self._thresholds = width, bins, binning, thresholds
        self._unlabelled = 0
        self._channel: list[Rows] = []
        self._held: list[Rows] = []
        self._class_sums = np.zeros((width, bins, N_SUMS))
        self._true_class_loss = np.zeros(2)

    def add(self, rows: Rows) -> None:
        self._unlabelled += int(np.count_nonzero(rows.outcomes == MISSING))
        rows = rows.usable()
        if self._width == 1:
            self._channel.append(rows)
            return
        edges = fixed_edges(self._bins, self._binning)
        # Adding to the sums costs as much as there are bins, so a chunk must hold many more rows.
        for chunk in chunks(len(rows), min(self._width, 100)):
            part = rows[chunk]
            part = Rows(part.probabilities(), False, part.outcomes, part.weights, part.amounts)
            self._true_class_loss += loss_sums(part)
            top = part.values.argmax(axis=1)
            correct = (top == part.outcomes).view(np.int8)
            self._channel.append(
                Rows(for_row_sums(part.values).max(axis=1), False, correct, part.weights, part.amounts)
            )
            if self._binning == "mass":
                self._held.append(part)
            else:
                add_class_sums(self._class_sums, part, edges)

    def channel(self) -> Rows:
        self._channel = [_joined(self._channel)]
        return self._channel[0]

    def report(self, names: Sequence[Hashable], *, binned_only: bool) -> Report:
        channel = self.channel()
        groups = None if binned_only else Groups.of_rows(channel)
        table = self._table(channel, groups)
        per_class = []
        if self._width > 1:
            table.sums[0, [LOSS, CERTAIN_WRONG]] = self._true_class_loss
            per_class = self._class_tables()
        report = assemble(self._binning, table, groups, per_class, names)
        return report | {"unlabelled": self._unlabelled} | self._stakes(channel)

    def _stakes(self, channel: Rows) -> Report:
        result: Report = {}
        if self._thresholds:
            sums = np.array([binary_sums(channel, zone_edges(each)) for each in self._thresholds])
            result["thresholds"] = threshold_reports(self._thresholds, sums)
        if channel.amounts is not None:
            by_size = np.zeros((len(SIZES) + 1, N_MONEY))
            for chunk in chunks(len(channel)):
                part = channel[chunk]
                by_size += money_sums(
                    part.probabilities(), part.outcomes, part.weights, channel.amounts[chunk]
                )
            result["money"] = sized_money_report(by_size)
        return result

    def _class_tables(self) -> list[Table]:
        if self._binning != "mass":
            edges = fixed_edges(self._bins, self._binning)
            return [Table(edges, sums) for sums in self._class_sums]
        return [self._table(self._one_vs_rest(index), None) for index in range(self._width)]

    def _one_vs_rest(self, index: int) -> Rows:
        return _joined(
            [
                Rows(part.values[:, index], False, (part.outcomes == index).view(np.int8), part.weights)
                for part in self._held
            ]
        )

    def _table(self, rows: Rows, groups: Groups | None) -> Table:
        if self._binning == "mass":
            groups = Groups.of_rows(rows) if groups is None else groups
            starts = equal_mass_starts(groups.weight, self._bins, groups.weight.sum() / max(len(rows), 1))
            edges = np.append(np.unique(np.append(0.0, groups.scores(starts[1:]))), 1.0)
        else:
            edges = fixed_edges(self._bins, self._binning)
        return Table(edges, binary_sums(rows, edges))


def _joined(parts: list[Rows]) -> Rows:
    if not parts:
        return Rows(np.empty(0), False, np.empty(0, np.int8), None)
    if len(parts) == 1:
        return parts[0]
    weights = None
    if any(part.weights is not None for part in parts):
        weights = np.concatenate([np.ones(len(p)) if p.weights is None else p.weights for p in parts])
    values = np.concatenate([part.values for part in parts])
    amounts = None
    if any(part.amounts is not None for part in parts):
        amounts = np.concatenate([np.zeros(len(p)) if p.amounts is None else p.amounts for p in parts])
    return Rows(values, parts[0].are_logits, np.concatenate([p.outcomes for p in parts]), weights, amounts)

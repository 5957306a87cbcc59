"""Sums and groups in, a JSON-ready report out. Files and live windows both end here."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from calib_core import noise
from calib_core.arrays import Floats
from calib_core.cells import COARSE_EDGES, bin_starts
from calib_core.groups import Groups
from calib_core.sums import COUNT, N_SUMS, WEIGHT, Sampling, bin_means, binned_measures
from calib_core.unbinned import unbinned_measures

Report = dict[str, Any]
BRIER_TERMS = (
    "brier",
    "reliability",
    "resolution",
    "uncertainty",
    "within_bin_variance",
    "within_bin_covariance",
)


class Table(NamedTuple):
    """Bins: their edges, and their sums shaped [bins, N_SUMS]."""

    edges: Floats
    sums: Floats


def report_from_cells(
    edges: Floats,
    sums: Floats,
    *,
    class_sums: Floats | None = None,
    bins: int = 10,
    binning: str = "width",
) -> Report:
    """The report of a live window, from the sums of its cells.

    For K classes, `sums` are of the top label (with the true class's LOSS and CERTAIN_WRONG) and
    `class_sums` are one-vs-rest sums on COARSE_EDGES.
    """

    def table(cell_edges: Floats, cell_sums: Floats) -> Table:
        if cell_sums.shape != (len(cell_edges) - 1, N_SUMS):
            raise ValueError(f"sums must have shape {(len(cell_edges) - 1, N_SUMS)}, not {cell_sums.shape}")
        starts = bin_starts(cell_edges, cell_sums[:, WEIGHT], bins, binning)
        return Table(np.append(cell_edges[starts], cell_edges[-1]), np.add.reduceat(cell_sums, starts))

    per_class = [] if class_sums is None else [table(COARSE_EDGES, each) for each in class_sums]
    return assemble(binning, table(edges, sums), Groups.of_cells(sums), per_class, range(len(per_class)))


def assemble(
    binning: str, table: Table, groups: Groups | None, per_class: Sequence[Table], names: Sequence[Hashable]
) -> Report:
    """Without `groups`, only what the bins give."""
    result, *classes = _binned([table, *per_class])
    if groups is not None:
        result |= unbinned_measures(groups, table.sums)
    if classes:
        result |= _over_classes(result, classes, names)
    return result | {"binning": binning, "bins": result.pop("bins")}


def _over_classes(top_label: Report, classes: list[Report], names: Sequence[Hashable]) -> Report:
    def values(name: str) -> list[float]:
        return [each[name] for each in classes if each[name] is not None]

    def total(name: str, divisor: int = 1) -> float | None:
        return math.fsum(values(name)) / divisor if values(name) else None

    summed: Report = {name: total(name) for name in BRIER_TERMS}
    of_one_channel = ("log_loss", "certain_and_wrong")
    return {
        **summed,
        **{name: None for name in ("log_loss_calibration", "log_loss_refinement") if name in top_label},
        "brier_skill": 1 - summed["brier"] / summed["uncertainty"] if summed["uncertainty"] else None,
        "accuracy": top_label["base_rate"],
        "top_label_brier": top_label["brier"],
        "classwise_ece": total("ece", len(classes)),
        "classwise_ece_debiased": total("ece_debiased", len(classes)),
        "classwise_ece_noise_floor": total("ece_noise_floor", len(classes)),
        "classwise_mce": max(values("mce"), default=None),
        "classes": [
            {"class": name.item() if isinstance(name, np.generic) else name}
            | {key: value for key, value in each.items() if key not in of_one_channel}
            for name, each in zip(names, classes, strict=True)
        ],
    }


def _binned(tables: Sequence[Table]) -> list[Report]:
    """All the tables in one vectorised pass, the shorter ones padded with empty bins."""
    sums = np.zeros((len(tables), max(len(table.sums) for table in tables), N_SUMS))
    for padded, table in zip(sums, tables, strict=True):
        padded[: len(table.sums)] = table.sums
    measures = binned_measures(sums)
    figures = np.array(list(measures.values())).T.tolist()
    score, rate = bin_means(sums)
    interval = noise.rate_interval(Sampling(sums, rate).counts())
    columns = [sums[..., COUNT], sums[..., WEIGHT], score, rate, *interval]
    reports = []
    for table, values, bins in zip(tables, figures, np.stack(columns, axis=-1).tolist(), strict=True):
        result: Report = {
            name: v if math.isfinite(v) else None for name, v in zip(measures, values, strict=True)
        }
        edges = table.edges.tolist()
        reports.append(
            result
            | {name: round(result[name]) for name in ("n", "certain_and_wrong")}
            | {"bins": [_bin(edges[i], edges[i + 1], *bins[i]) for i in range(len(table.sums))]}
        )
    return reports


def _bin(
    lower: float, upper: float, count: float, weight: float, score: float, rate: float, *interval: float
) -> Report:
    return {
        "lower": lower,
        "upper": upper,
        "n": round(count),
        "weight": weight,
        "mean_score": score if weight > 0 else None,
        "observed_rate": rate if weight > 0 else None,
        "interval": list(interval) if weight > 0 else None,
    }

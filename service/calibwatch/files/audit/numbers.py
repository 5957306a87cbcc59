"""The numbers of ``calibwatch report``."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

import calib_core
from calib_core.arrays import Floats, Ints
from calib_core.cells import bin_of, fitting_binning, fixed_edges
from calib_core.predicted_label import PredictedLabelWarning
from calib_core.scores import chunks, to_probabilities
from calibwatch.errors import CalibwatchError
from calibwatch.files.audit.pairs import MAX_SEGMENTS, Pairs

_HISTOGRAM_BINS = 40
_HISTOGRAM_LOGITS = np.arange(-16, 16.1, 0.5)


def audit(
    pairs: Pairs, classes: tuple[str, ...], bins: int, binning: str, thresholds: Sequence[float] = ()
) -> dict[str, Any]:
    warnings.simplefilter("ignore", PredictedLabelWarning)  # The reader's note says it.
    try:
        report = calib_core.report(
            pairs.outcomes,
            **pairs.predictions,
            weights=pairs.weights,
            amounts=pairs.amounts,
            segments=pairs.segments,
            thresholds=thresholds,
            bins=bins,
            binning=_fitting_binning(pairs) if binning == "auto" else binning,
            max_segments=MAX_SEGMENTS,
        )
    except ValueError as error:
        raise CalibwatchError(str(error)) from None
    report["unlabelled"] = int(pairs.unlabelled.sum())
    if "segments" in report:
        named = {
            pairs.segment_names[int(number)]: each | {"unlabelled": int(pairs.unlabelled[int(number)])}
            for number, each in report["segments"].items()
        }
        report["segments"] = {name: named[name] for name in sorted(named)}
    for each in (report, *report.get("segments", {}).values()):
        for of_class, name in zip(each.get("classes", ()), classes, strict=False):
            of_class["class"] = name
    return report


def _fitting_binning(pairs: Pairs) -> str:
    (values,) = pairs.predictions.values()
    if values.ndim > 1:
        return "width"
    base_rate = float(np.average(pairs.outcomes, weights=pairs.weights))
    return fitting_binning(_counts(pairs, fixed_edges(10, "width")), base_rate)


def _counts(pairs: Pairs, edges: Floats) -> Ints:
    counts = np.zeros(len(edges) - 1, int)
    for rows in chunks(len(pairs.outcomes)):
        counts += np.bincount(bin_of(edges, pairs.channel(rows)[0]), minlength=len(counts))
    return counts


def histogram(pairs: Pairs, *, logit_scale: bool) -> list[dict[str, Any]]:
    """Bins of equal width on the scale that the page will draw them on."""
    edges = fixed_edges(_HISTOGRAM_BINS, "width")
    if logit_scale:
        edges = np.r_[0, to_probabilities(_HISTOGRAM_LOGITS), 1]
    counts = _counts(pairs, edges)
    return [
        {"lower": lower, "upper": upper, "n": n}
        for lower, upper, n in zip(edges[:-1].tolist(), edges[1:].tolist(), counts.tolist(), strict=True)
    ]

"""A refit from kept rows: fit on the earlier ones, and judge on the later ones."""

import numpy as np

from calib_core.arrays import Floats, Ints
from calib_core.calibrators import Beta, Calibrator, Isotonic, NoFitError, fit
from calib_core.watch.history import Window
from calib_core.watch.records import Candidate
from calib_core.watch.tracker import LARGEST_GAIN_A_ROW

FEWEST_ROWS = 96
FEWEST_OF_OTHER_OUTCOMES = 3
FEWEST_ROWS_FOR_ISOTONIC = 1000
MOST_CLASSES_FOR_LARGE_MAPS = 20
HELD_OUT_SHARE = 0.3
# In nats. A right map loses by this much to any one rival with probability under exp(-3).
PROMOTION_LEAD = 3.0
SIMPLER_MAP_LEAD = 1.0
CORRECTION = "correction"
REVERSES = "the best fit would reverse the ranking of the scores; retrain the model"


class RefusedError(ValueError):
    """No map may be promoted from these rows. ``evidence`` says how each one did."""

    def __init__(self, reason: str, evidence: dict[str, object] | None = None) -> None:
        super().__init__(reason)
        self.evidence = evidence


def outcome_probability(served: Floats, outcomes: Ints) -> Floats:
    if served.ndim == 1:
        return np.where(outcomes == 1, served, 1 - served)
    return served[np.arange(len(outcomes)), outcomes]


def row_gains(served: Floats, rival: Floats, outcomes: Ints, most: float = LARGEST_GAIN_A_ROW) -> Floats:
    """Each row's log-likelihood ratio, bounded so that a few rows cannot decide."""
    ratio = outcome_probability(served, outcomes) / outcome_probability(rival, outcomes)
    gains: Floats = np.log(ratio).clip(-most, most)
    return gains


def refit(
    window: Window, current: Calibrator, methods: tuple[str, ...], dispersion: float, *, outliers_count: bool
) -> Candidate:
    """The simplest of the maps that do best on the held-out rows, if it beats the current one.

    Rows with wild logits are held back, unless ``outliers_count`` says that they are part of the traffic.
    """
    rows = len(window.outcomes)
    if rows < FEWEST_ROWS:
        raise RefusedError(f"a refit needs {FEWEST_ROWS} recent rows with settled labels; there are {rows}")
    split = rows - int(rows * HELD_OUT_SHARE)
    earlier, later = window.part(slice(split)), window.part(slice(split, rows))
    for part in (earlier, later):
        if len(part.outcomes) - np.bincount(part.outcomes).max() < FEWEST_OF_OTHER_OUTCOMES:
            raise RefusedError("nearly all recent rows have one outcome, and such data is never fitted")

    weights = earlier.weights if outliers_count else _without_outliers(earlier)
    served, most = current.apply_logits(later.logits), np.inf if outliers_count else LARGEST_GAIN_A_ROW
    if "platt" in methods and isinstance(current, Beta | Isotonic):
        place = methods.index("platt") + 1
        methods = (*methods[:place], CORRECTION, *methods[place:])
    leads: dict[str, float] = {}
    refused: dict[str, str] = {}
    best: Calibrator | None = None
    lead = -np.inf
    for method in methods:
        try:
            fitted = _fit(method, earlier, weights, current)
        except NoFitError as error:
            refused[method] = str(error)
            continue
        gains = row_gains(fitted.apply_logits(later.logits), served, later.outcomes, most)
        leads[method] = round(float((gains * later.weights).sum() / dispersion), 3)
        if leads[method] > lead + SIMPLER_MAP_LEAD:
            best, lead = fitted, leads[method]

    evidence: dict[str, object] = {"held_out_rows": rows - split, "leads_nats": leads, "refused": refused}
    if best is None or lead < PROMOTION_LEAD:
        if any("reverse" in reason for reason in refused.values()):
            raise RefusedError(REVERSES, evidence)
        if best is None:
            raise RefusedError("; ".join(refused.values()) or "no refit method fits this model", evidence)
        raise RefusedError(f"no refit clearly beat the current map on {rows - split} later rows", evidence)
    fitted_on = {"n": split, "from": float(earlier.predicted_at[0]), "to": float(earlier.predicted_at[-1])}
    return Candidate(best, fitted_on, evidence | {"lead_nats": lead}, from_kept_rows=True)


def _corrected(current: Beta | Isotonic, rows: Window, weights: Floats) -> Calibrator:
    """The current map followed by a Platt fit, as one map that keeps its shape."""
    platt = fit("platt", rows.outcomes, scores=current.apply_logits(rows.logits), weights=weights)
    if not platt.keeps_ranking:
        raise NoFitError(REVERSES)
    if isinstance(current, Isotonic):
        return Isotonic(current.logits, np.maximum.accumulate(platt.apply(current.probabilities)))
    slope, intercept = platt.params["a"], platt.params["b"]
    return Beta(slope * current.a, slope * current.b, slope * current.c + intercept)


def _fit(method: str, rows: Window, weights: Floats, current: Calibrator) -> Calibrator:
    if method == CORRECTION and isinstance(current, Beta | Isotonic):
        return _corrected(current, rows, weights)
    if method == "isotonic" and len(weights) < FEWEST_ROWS_FOR_ISOTONIC:
        raise NoFitError(f"isotonic needs {FEWEST_ROWS_FOR_ISOTONIC} rows")
    if method in ("matrix", "one_vs_rest") and rows.logits.shape[1] > MOST_CLASSES_FOR_LARGE_MAPS:
        raise NoFitError(f"{method} is refitted live for at most {MOST_CLASSES_FOR_LARGE_MAPS} classes")
    fitted = fit(method, rows.outcomes, logits=rows.logits, weights=weights)
    if not fitted.keeps_ranking:
        raise NoFitError(REVERSES)
    return fitted


def _without_outliers(rows: Window) -> Floats:
    """Weights under which a few rows with wild logits pull no harder than any other."""
    logits = rows.logits
    reach = np.abs(logits - np.median(logits)) if logits.ndim == 1 else np.ptp(logits, axis=1)
    limit = 2 * np.quantile(reach, 0.95) + 1
    weights: Floats = rows.weights * (limit / np.maximum(reach, limit)) ** 2
    return weights

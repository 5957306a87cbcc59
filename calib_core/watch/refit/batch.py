"""A fit on kept rows, for shapes that no correction can give: fit on the earlier, choose on the later."""

import numpy as np

from calib_core.arrays import Floats, Ints
from calib_core.calibrators import Calibrator, NoFitError, fit
from calib_core.logistic import ReversedFitError
from calib_core.watch.records import Candidate, Evidence
from calib_core.watch.refit import shapes
from calib_core.watch.refit.history import KeptRows
from calib_core.watch.refit.leads import LARGEST_GAIN_A_ROW

# With fewer rows, a fit is mostly noise.
FEWEST_ROWS, FEWEST_OF_OTHER_OUTCOMES, FEWEST_ROWS_FOR_ISOTONIC = 96, 3, 1000
MOST_CLASSES_FOR_LARGE_MAPS = 20  # a limit on time
# More held out makes the choice surer, and the fit staler.
HELD_OUT_SHARE = 0.3
# In nats. A right map loses by the first to any one rival with probability under exp(-3). A more complex
# method must lead a simpler one by the second.
HELD_OUT_LEAD, SIMPLER_MAP_LEAD = 3.0, 1.0
CORRECTION = "correction"
REVERSES = "the best fit would reverse the ranking of the scores; retrain the model"
ONE_OUTCOME = "nearly all recent rows have one outcome, and such data is never fitted"


class RefusedError(ValueError):
    """No map may be promoted from these rows. ``evidence`` says how each one did."""

    def __init__(self, reason: str, evidence: Evidence | None = None) -> None:
        super().__init__(reason)
        self.evidence = evidence


def likelihoods(calibrator: Calibrator, logits: Floats, outcomes: Ints) -> Floats:
    """The probability that the map, without its offsets, gives each row's outcome."""
    return of_outcomes(calibrator.apply_logits(logits), outcomes)


def of_outcomes(served: Floats, outcomes: Ints) -> Floats:
    if served.ndim == 1:
        return np.where(outcomes == 1, served, 1 - served)
    return served[np.arange(len(outcomes)), outcomes]


def best_fit(
    kept: KeptRows, current: Calibrator, methods: tuple[str, ...], dispersion: float, *, outliers_count: bool
) -> Candidate:
    """The simplest of the maps that do best on the held-out rows, if it beats the current one.

    Rows with wild logits are held back, unless ``outliers_count`` says that they are part of the traffic.
    """
    rows = len(kept.outcomes)
    if rows < FEWEST_ROWS:
        raise RefusedError(f"a refit needs {FEWEST_ROWS} recent rows with settled labels; there are {rows}")
    split = rows - int(rows * HELD_OUT_SHARE)
    earlier, later = kept.part(slice(split)), kept.part(slice(split, rows))
    for part in (earlier, later):
        if len(part.outcomes) - np.bincount(part.outcomes).max() < FEWEST_OF_OTHER_OUTCOMES:
            raise RefusedError(ONE_OUTCOME)

    weights = earlier.weights if outliers_count else _without_outliers(earlier)
    served = likelihoods(current, later.logits, later.outcomes)
    most = np.inf if outliers_count else LARGEST_GAIN_A_ROW
    leads: dict[str, float] = {}
    errors: dict[str, NoFitError] = {}
    best: Calibrator | None = None
    lead = -np.inf
    for method in methods:
        try:
            fitted = _fit(method, earlier, weights, current)
        except NoFitError as error:
            errors[method] = error
            continue
        gains = np.log(likelihoods(fitted, later.logits, later.outcomes) / served).clip(-most, most)
        leads[method] = round(float(gains @ later.weights / dispersion), 3)
        if leads[method] > lead + SIMPLER_MAP_LEAD:
            best, lead = fitted, leads[method]

    refused = {method: str(error) for method, error in errors.items()}
    evidence: Evidence = {"held_out_rows": rows - split, "leads_nats": leads, "refused": refused}
    if best is None or lead < HELD_OUT_LEAD:
        if any(isinstance(error, ReversedFitError) for error in errors.values()):
            raise RefusedError(REVERSES, evidence)
        if best is None:
            raise RefusedError("; ".join(refused.values()) or "no refit method fits this model", evidence)
        raise RefusedError(f"no refit clearly beat the current map on {rows - split} later rows", evidence)
    fitted_on = {"n": split, "from": float(earlier.predicted_at[0]), "to": float(earlier.predicted_at[-1])}
    return Candidate(best.with_offsets(current.offsets), fitted_on, evidence | {"lead_nats": lead})


def _fit(method: str, rows: KeptRows, weights: Floats, current: Calibrator) -> Calibrator:
    if method == "isotonic" and len(weights) < FEWEST_ROWS_FOR_ISOTONIC:
        raise NoFitError(f"isotonic needs {FEWEST_ROWS_FOR_ISOTONIC} rows")
    if method in ("matrix", "one_vs_rest") and rows.logits.shape[1] > MOST_CLASSES_FOR_LARGE_MAPS:
        raise NoFitError(f"{method} is refitted live for at most {MOST_CLASSES_FOR_LARGE_MAPS} classes")
    corrects = method == CORRECTION
    logits = shapes.shaped(current, rows.logits) if corrects else rows.logits
    fitted = fit("platt" if corrects else method, rows.outcomes, logits=logits, weights=weights)
    if not fitted.keeps_ranking:
        raise ReversedFitError(REVERSES)
    return shapes.corrected(current, np.array([*fitted.params.values()])) if corrects else fitted


def _without_outliers(rows: KeptRows) -> Floats:
    """Weights under which a few rows with wild logits pull no harder than any other."""
    logits = rows.logits
    reach = np.abs(logits - np.median(logits)) if logits.ndim == 1 else np.ptp(logits, axis=1)
    limit = 2 * np.quantile(reach, 0.95) + 1
    weights: Floats = rows.weights * (limit / np.maximum(reach, limit)) ** 2
    return weights

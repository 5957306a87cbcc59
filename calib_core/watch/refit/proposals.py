"""Maps that wait for a person: what one shows its reviewer, and what later rows make of it."""

import hashlib

import msgspec
import numpy as np

from calib_core.arrays import Floats
from calib_core.calibrators import Calibrator
from calib_core.watch.detect.words import percents
from calib_core.watch.records import Candidate, Evidence, Proposal, Version
from calib_core.watch.refit.batch import HELD_OUT_LEAD, likelihoods
from calib_core.watch.refit.history import History, KeptRows
from calib_core.watch.refit.leads import CLEAR_LEAD, LARGEST_GAIN_A_ROW

# A proposal stands while it is within this share of the way from the current map to the best one known: it
# still wins three quarters of the log loss that there is to win. Less restarts reviews for less gain.
NEAR_SHARE = 0.5
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_SAMPLE_ROWS = 256


def propose(
    candidate: Candidate, current: Version, history: History, since_row: int, at: float, occasion: str
) -> Proposal:
    """Its evidence is the kept rows from ``since_row`` on, unless it rests on labels that are not settled."""
    name = msgspec.json.encode([at, current.version, history.rows, candidate.calibrator.to_dict()])
    rows, maps = history.since(since_row), (current.calibrator, candidate.calibrator)
    changes = _changes(*maps, _usual_logits(history))
    seen = _on_rows(*maps, rows) if len(rows.outcomes) and not is_early(candidate) else None
    middle = changes[len(changes) // 2]
    before, after = percents(middle["served"], middle["proposed"])
    base_stays = candidate.calibrator.base == current.calibrator.base
    summary = f"{occasion}; a usual prediction would go from {before} to {after}"
    if base_stays:
        summary = f"{occasion}; the base map would stay as it is"
    elif seen:
        (served, observed), (proposed, _) = (
            percents(seen[name], seen["observed"]) for name in ("mean_served", "mean_proposed")
        )
        summary += (
            f". On {seen['pairs']:,} recent pairs {observed} came true, where version {current.version} "
            f"serves {served} and this map {proposed}; log loss goes from {seen['log_loss_served']:.4f} "
            f"to {seen['log_loss_proposed']:.4f}"
        )
    if offsets := candidate.calibrator.offsets:
        summary += ". It has" if base_stays else ". Those figures leave out its"
        summary += f" {len(offsets):,} offset(s) by {', '.join(offsets.by_dimension)}"
    if "offsets_gain" in candidate.evidence:
        gain, pairs = candidate.evidence["offsets_gain"], candidate.evidence["offsets_pairs"]
        summary += f", which would have lowered log loss by {gain:.2g} on {pairs:,} recent pairs"
    review = {"replaces": current.version, "summary": summary, "recent": seen, "changes": changes}
    return Proposal(f"p{hashlib.sha256(name).hexdigest()[:11]}", at, history.rows, candidate, review)


def is_early(candidate: Candidate) -> bool:
    return bool(candidate.fitted_on.get("unsettled"))


def is_outdone(
    proposal: Proposal, rival: Candidate, current: Calibrator, history: History, dispersion: float
) -> bool:
    """Whether the rival is another map altogether, and has clearly done better on the rows since.

    One that is hardly a change may be a drift's fading trace. `evidence_against` decides that case.
    """
    logits = _usual_logits(history)
    proposed, best, served = (
        np.sqrt(_by_class(each, logits))
        for each in (proposal.candidate.calibrator, rival.calibrator, current)
    )
    apart, change = np.linalg.norm(proposed - best), np.linalg.norm(served - best)
    if apart <= NEAR_SHARE * change or change <= np.linalg.norm(served - proposed) / 2:
        return False
    gains = _gains(rival.calibrator, proposal.candidate, history, proposal.row)
    return is_early(rival) or float(gains.sum()) / dispersion >= CLEAR_LEAD


def wins_since(
    candidate: Candidate, current: Calibrator, history: History, row: int, dispersion: float
) -> bool:
    """After a withdrawal, the rows that the last proposal rested on are not evidence for the next."""
    lead = -float(_gains(current, candidate, history, row).sum()) / dispersion
    return is_early(candidate) or lead >= HELD_OUT_LEAD


def evidence_against(
    proposal: Proposal, current: Calibrator, history: History, row: int, nats: float, dispersion: float
) -> float:
    """The CUSUM of what the current map gains over the proposal, carried from ``nats`` at ``row`` to now."""
    path = nats + np.cumsum(_gains(current, proposal.candidate, history, row)) / dispersion
    return float(path[-1] - min(path.min(), 0.0)) if len(path) else nats


def _gains(rival: Calibrator, candidate: Candidate, history: History, row: int) -> Floats:
    """Rows that were predicted before the change which a proposal answers say nothing of it."""
    rows = history.since(row)
    if not len(rows.outcomes):
        return np.zeros(0)
    one, other = (likelihoods(each, rows.logits, rows.outcomes) for each in (rival, candidate.calibrator))
    weights = rows.weights * (rows.predicted_at >= candidate.fitted_on.get("from", -np.inf))
    gains: Floats = weights * np.log(one / other).clip(-LARGEST_GAIN_A_ROW, LARGEST_GAIN_A_ROW)
    return gains


def _usual_logits(history: History) -> Floats:
    """A sample of the latest rows, or where there are none, a range."""
    logits, width = history.since(history.rows - _SAMPLE_ROWS).logits, history.logits.shape[1]
    steps = np.linspace(-4, 4, 33)
    return logits if len(logits) else steps if width == 1 else np.outer(steps, np.eye(1, width))


def _by_class(calibrator: Calibrator, logits: Floats) -> Floats:
    served = calibrator.apply_logits(logits)
    return np.column_stack((1 - served, served)) if served.ndim == 1 else served


def _shown(current: Calibrator, proposed: Calibrator, logits: Floats) -> tuple[Floats, Floats, Floats]:
    """A class for each row, the positive one or else the top one, and both maps' probabilities of it."""
    before, after = _by_class(current, logits), _by_class(proposed, logits)
    rows = np.arange(len(logits))
    classes = np.ones_like(rows) if logits.ndim == 1 else before.argmax(axis=1)
    return classes.astype(float), before[rows, classes], after[rows, classes]


def _changes(current: Calibrator, proposed: Calibrator, logits: Floats) -> list[Evidence]:
    _, before, after = _shown(current, proposed, logits)
    order = np.argsort(logits if logits.ndim == 1 else before, kind="stable")
    places = order[(np.array(_QUANTILES) * len(order)).astype(int)]
    return [
        {"quantile": quantile, "served": _rounded(before[place]), "proposed": _rounded(after[place])}
        for quantile, place in zip(_QUANTILES, places, strict=True)
    ]


def _on_rows(current: Calibrator, proposed: Calibrator, rows: KeptRows) -> Evidence:
    classes, before, after = _shown(current, proposed, rows.logits)
    columns = {"observed": rows.outcomes == classes, "mean_served": before, "mean_proposed": after}
    for name, each in (("log_loss_served", current), ("log_loss_proposed", proposed)):
        columns[name] = -np.log(likelihoods(each, rows.logits, rows.outcomes))
    span = {"pairs": len(before), "from": float(rows.predicted_at[0]), "to": float(rows.predicted_at[-1])}
    return span | {name: _rounded(np.average(each, weights=rows.weights)) for name, each in columns.items()}


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")

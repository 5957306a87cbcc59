"""A model version's state, and why, in probabilities."""

import json
from typing import Literal, NamedTuple

from calib_core.watch import MapError, OffsetsGain, Watch, WatchStatus, shifted_percents
from calibwatch.views.labels import Waiting

# An interval that reaches past this many tolerances, and past this on the logit, cannot vouch for the map.
VAGUE_TOLERANCES, VAGUE_LOGIT = 2, 0.15


class Verdict(NamedTuple):
    state: Literal["valid", "suspect", "drifting", "retrain", "waiting"]
    reason: str


def verdict_of(
    watch: Watch, status: WatchStatus, waiting: Waiting | None, segments: list[str], tolerance: float
) -> Verdict:
    """``segments`` names those that drift."""
    version, error = watch.current.version, status.error
    standing = {each.kind: each for each in watch.incidents if each.cleared_at is None}
    went_back = (
        f"Refits did worse than the base map, so version {version} went back to it. " * status.lost_to_base
    )
    if status.retrain and "retrain" in standing:
        return Verdict("retrain", _sentence(standing["retrain"].reason))
    if status.alarm and status.phase != "drifting":
        what = "is a refit that is" if watch.current.source == "refit" else "is"
        now = _sentence(watch.in_words(error)) if error and error.is_off else ""
        before = "Before it, " + standing["drift"].reason + ". " if "drift" in standing else ""
        return Verdict(
            "drifting", f"{went_back}Version {version} {what} being confirmed. {now or before}".strip()
        )
    if status.alarm:
        return Verdict("drifting", went_back + _sentence(watch.in_words(error)))
    if error and error.is_off:
        where = (
            f"It is wrong in {', '.join(segments)}." if segments else "That is not yet enough for an alarm."
        )
        return Verdict(
            "drifting" if segments else "suspect", f"{went_back}{_sentence(watch.in_words(error))} {where}"
        )
    if waiting:
        return Verdict("waiting", _sentence(waiting.reason))
    reason = f"Version {version} shows no drift past the tolerance"
    if status.phase == "wandering" and not status.lost_to_base:
        reason = f"The model wanders, and refits follow it: version {version} shows no lasting error"
    if segments:
        reason += f" overall, but is wrong in {', '.join(segments)}"
    return Verdict("valid", f"{went_back}{reason}.{_doubt(error, tolerance)}")


def segment_advice(segments: list[str], gain: OffsetsGain | None, calibrate_by: tuple[str, ...]) -> str:
    """Names the setting that would mend these drifting segments, unless it is set."""
    drifting = {name.partition(":")[0] for name in segments}
    if drifting.issubset(calibrate_by):
        return ""
    dimensions, effect = sorted({*drifting, *calibrate_by}), "would give these segments offsets of their own"
    if gain and not calibrate_by:
        dimensions = gain.dimensions
        effect = f"would have lowered log loss by {gain.log_loss:.2g} on the last {gain.pairs:,} pairs"
    return f"Setting calibrate_by = {json.dumps(dimensions, ensure_ascii=False)} {effect}."


def _doubt(error: MapError | None, tolerance: float) -> str:
    if error is None:
        return " Too few pairs have been judged with it to show much."
    if max(-error.low, error.high) <= max(VAGUE_TOLERANCES * tolerance, VAGUE_LOGIT):
        return ""
    served, low, high = shifted_percents(error.mean_served, error.low, error.high)
    return (
        f" Its {error.pairs:,} pairs are too few or too clustered to rule out an error: "
        f"where it serves {served}, the truth could be from {low} to {high}."
    )


def _sentence(words: str) -> str:
    return words[:1].upper() + words[1:].removesuffix(".") + "."

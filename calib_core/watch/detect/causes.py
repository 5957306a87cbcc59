"""What is wrong with the map at present: which way, by how much and since when."""

from calib_core.calibrators import Calibrator
from calib_core.watch.blocks import CERTAIN, Clock
from calib_core.watch.detect import words
from calib_core.watch.detect.detector import Detector, Finding
from calib_core.watch.detect.directions import describe
from calib_core.watch.detect.incidents import Cause
from calib_core.watch.detect.recent import Recent
from calib_core.watch.outcomes import MISSES_THAT_RECUR, CertainMisses
from calib_core.watch.records import MapError


def of_finding(finding: Finding, width: int, error: MapError | None) -> Cause:
    """As the drift test sees it, for a class, or a map that is no longer the current one."""
    return _in_words(finding, width, error.mean_served if error else 0.5, "")


def of_segment(detector: Detector, number: int, width: int) -> Cause:
    usual = float(detector.groups["mean_served"][number]) or 0.5
    return _in_words(detector.finding(number), width, usual, "in this segment")


def _in_words(finding: Finding, width: int, usual: float, where: str) -> Cause:
    direction, class_index = describe(width, finding.direction, finding.side)
    usual = usual if class_index is None else 1 / width
    what = words.of_finding(direction, finding.logit_error, usual)
    where += "" if class_index is None else f" for class {class_index}"
    said = f"{where.strip()} the map {what}, since {words.day(finding.at)}".strip()
    return Cause(direction, class_index, finding.logit_error, finding.row, finding.at, said)


def of_recent_rows(recent: Recent, width: int, error: MapError) -> Cause:
    """As the present error shows it."""
    by_slope = width == 1 and error.slope_is_off and not error.level_is_off
    if by_slope or width > 1:
        is_up = (error.slope or 1) > 1 if by_slope else error.logit > 0
        direction = "underconfident" if is_up else "overconfident"
    else:
        direction = "too_low" if error.logit > 0 else "too_high"
    said = f"the map {words.of_recent_rows(recent, width)}, since {words.day(error.earliest)}"
    return Cause(direction, None, error.logit, int(recent.in_order()["row"][0]), error.earliest, said)


def contradicts(error: MapError, direction: str, width: int) -> bool:
    """The present error is surely the other way; or is surely large, and of another kind."""
    if width > 1:
        return False
    if direction.endswith("confident"):
        return error.is_far_off and not error.slope_is_off
    if error.level_is_off:
        return (error.logit > 0) != (direction == "too_low")
    return error.is_far_off


def of_certain_misses(misses: CertainMisses, current: Calibrator, clock: Clock) -> Cause | None:
    """Misses that recur where the map is surer still. They need no discount for clusters: however outcomes
    depend on each other, a sound map would hardly miss once."""
    if not (misses.recur and misses.blocks > MISSES_THAT_RECUR):
        return None
    served = current.apply_logits(misses.logits[:])
    if min(1 - served[0], served[1]) > CERTAIN / 10:
        return None
    said = "the map serves some scores as certain, and they keep missing"
    return Cause("overconfident", None, 0.0, int(clock.row) - 1, float(clock.at), said)

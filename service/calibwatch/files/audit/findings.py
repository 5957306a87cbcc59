"""A report in plain words. Nothing is called wrong that chance could well explain."""

from typing import Any

from calib_core.money import standard_errors
from calibwatch.files.audit.evidence import Evidence, weigh
from calibwatch.files.audit.pairs import Pairs
from calibwatch.pages.formats import figure, percent, score_range
from calibwatch.pages.measures import Findings
from calibwatch.pages.stakes import (
    FALSE_FINDING_RATE,
    errors_needed,
    gap_in_errors,
    size_name,
    sum_of_money,
    threshold_name,
)

Report = dict[str, Any]

_FEW_OUTCOMES = 30
_SMALL_ERROR = 0.02
_CLASSES_NAMED, _SEGMENTS_NAMED = 3, 5


def find(report: Report, pairs: Pairs) -> Findings:
    overall, by_segment = weigh(pairs)
    effective_share = 1.0
    if pairs.weights is not None:
        effective_share = float(pairs.weights.mean() ** 2 / (pairs.weights**2).mean())
    faults = _faults(report, overall, 1) | _class_faults(report, effective_share) | _threshold_faults(report)
    segments = {
        name: _in_brief(_faults(each, by_segment[name], len(by_segment)))
        or _in_money(each.get("money"), len(by_segment))
        for name, each in report.get("segments", {}).items()
    }
    money = _money_faults(report)
    details = [*faults.values(), *money]
    if wrong := [name for name, finding in segments.items() if finding]:
        wrong.sort(key=lambda name: -abs(by_segment[name].level))
        named = [f"{name} ({segments[name]})" for name in wrong[:_SEGMENTS_NAMED]]
        details.append(
            f"Segments that are off by more than chance: {len(wrong)} of {len(segments)}. "
            f"{'They are' if len(named) == len(wrong) else 'The clearest are'} {'; '.join(named)}."
        )
    details += _cautions(report) + pairs.notes()

    rate = report["base_rate"]
    rarer = min(rate, 1 - rate)
    if _ranks_backwards(report, effective_share):
        headline = (
            f"The ranking is reversed: higher scores mean fewer positives (AUC {figure(report['auc'])})."
        )
        causes = (
            "Check that the scores are of the positive class (--classes), and not of the other one or of the "
            "predicted label (--predicted). If they are, no calibrator mends that: retrain the model."
        )
        return Findings("retrain", headline, [causes, *details], segments)
    if faults:
        small = max(report["ece"], report.get("classwise_ece") or 0) < _SMALL_ERROR * rarer and not money
        headline = f"{'Slightly miscalibrated' if small else 'Miscalibrated'}: {_in_brief(faults)}."
        details.append("To look for a map that mends it, run: calibwatch fit")
        return Findings("drifting", headline, details, segments)
    if money:
        return Findings("drifting", "Calibrated by count, but not in money.", details, segments)
    if rarer * report["n"] < _FEW_OUTCOMES:
        headline = f"Too little to tell: the rarer outcome occurs fewer than {_FEW_OUTCOMES} times."
        return Findings("waiting", headline, details, segments)
    if wrong:
        return Findings("drifting", "Calibrated overall, but not in every segment.", details, segments)
    return Findings("valid", "No sign of miscalibration beyond what chance explains.", details, segments)


def _in_brief(faults: dict[str, str]) -> str:
    return ", ".join(filter(None, faults))


def _faults(report: Report, evidence: Evidence, among: int) -> dict[str, str]:
    """For one of ``among`` reports, each fault's sentence under its name; a mere detail has no name."""
    faults = {}
    score, rate, slope = (
        percent(report["mean_score"]),
        percent(report["base_rate"]),
        report["calibration_slope"],
    )
    threshold = errors_needed(among)
    if "classes" in report:
        if abs(evidence.level) > threshold:
            word = "overconfident" if evidence.level > 0 else "underconfident"
            faults[word] = f"The top class gets {score} on average, and is right {rate} of the time."
    elif abs(evidence.level) > threshold:
        word = "high" if evidence.level > 0 else "low"
        faults[f"too {word}"] = f"The scores are too {word}: they average {score}, and {rate} came true."
    if "classes" not in report and abs(evidence.spread) > threshold and (slope is None or slope > 0):
        word, how = ("over", "extreme") if evidence.spread > 0 else ("under", "timid")
        size = "" if slope is None else f" (slope {figure(slope)}, where 1 is right)"
        faults[f"{word}confident"] = f"The scores are too {how} at the ends of their range{size}."

    misfit = report["hosmer_lemeshow"]["p_value"]
    if report["mce_lower_bound"] and misfit is not None and misfit < FALSE_FINDING_RATE / among:
        worst = max((each for each in report["bins"] if each["interval"]), key=_sure_gap)
        word = "high" if worst["mean_score"] > worst["observed_rate"] else "low"
        faults["" if faults else f"too {word} from {score_range(worst)}"] = (
            f"The clearest gap is from {score_range(worst)}: {percent(worst['mean_score'])} predicted, "
            f"{percent(worst['observed_rate'])} observed."
        )
    return faults


def _threshold_faults(report: Report) -> dict[str, str]:
    faults, thresholds = {}, report.get("thresholds", ())
    for each in thresholds:
        for where, part in (("around", each["near"]), ("above", each["above"])):
            if abs(errors := gap_in_errors(part)) > errors_needed(2 * len(thresholds)):
                place = f"{where} {threshold_name(each['threshold'])}"
                faults[f"too {'low' if errors > 0 else 'high'} {place}"] = (
                    f"{place.capitalize()}, {percent(part['mean_score'])} was predicted and "
                    f"{percent(part['observed_rate'])} observed."
                )
                break
    return faults


def _in_money(money: Report | None, among: int) -> str:
    errors = standard_errors(money) if money else 0.0
    return f"too {'low' if errors > 0 else 'high'} in money" if abs(errors) > errors_needed(among) else ""


def _money_faults(report: Report) -> list[str]:
    """The whole, if it or one size of amounts is off, and then those sizes."""

    def told(money: Report) -> str:
        return f"{sum_of_money(money['expected'])} expected and {sum_of_money(money['actual'])} actual"

    if not (money := report.get("money")):
        return []
    sizes = [each for each in money["by_size"] if _in_money(each, len(money["by_size"]))]
    if not sizes and not _in_money(money, 1):
        return []
    where = "; ".join(f"{size_name(each)} ({told(each)})" for each in sizes if len(money["by_size"]) > 1)
    return [f"In money, {told(money)}." + (f" It is off in amounts of {where}." if where else "")]


def _sure_gap(of_bin: Report) -> float:
    low, high = of_bin["interval"]
    return float(max(low - of_bin["mean_score"], of_bin["mean_score"] - high))


def _class_faults(report: Report, effective_share: float) -> dict[str, str]:
    def gap(of_class: Report) -> float:
        score, rate = of_class["mean_score"], of_class["base_rate"]
        variance = max(score * (1 - score), rate * (1 - rate)) / (of_class["n"] * effective_share)
        return float(abs(score - rate) / variance**0.5) if variance else 0.0

    classes = report.get("classes", [])
    off = [each for each in classes if gap(each) > errors_needed(len(classes))]
    sentences = [
        f"Class {each['class']} gets {percent(each['mean_score'])} on average, "
        f"and makes up {percent(each['base_rate'])} of the outcomes."
        for each in sorted(off, key=gap, reverse=True)[:_CLASSES_NAMED]
    ]
    return {f"biased in {len(off)} of {len(classes)} classes": " ".join(sentences)} if off else {}


def _ranks_backwards(report: Report, effective_share: float) -> bool:
    if "classes" in report or report["auc"] is None:
        return False
    variance_when_guessing = 1 / (12 * report["n"] * effective_share * report["uncertainty"])
    return bool(0.5 - report["auc"] > errors_needed(1) * variance_when_guessing**0.5)


def _cautions(report: Report) -> list[str]:
    cautions = []
    for name, how in (("certain_and_wrong", "certain"), ("stray_misses", "all but certain")):
        if count := report[name]:
            cautions.append(
                f"Predictions that were {how} and wrong, in the log loss but not the slope: {count:,}."
            )
    fullest = max(each["n"] for each in report["bins"])
    if report["binning"] == "width" and len(report["bins"]) > 2 and fullest > max(0.8 * report["n"], 100):
        cautions.append(f"One bin holds {percent(fullest / report['n'])} of the scores; try --binning logit.")
    return cautions

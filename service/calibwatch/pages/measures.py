"""What an audit shows, on a page or in a terminal."""

from typing import Any, Literal, NamedTuple

from calibwatch.pages.formats import figure


class Findings(NamedTuple):
    """A report in plain words. ``segments`` says what is wrong in each, or nothing."""

    state: Literal["valid", "suspect", "drifting", "retrain", "waiting"]
    headline: str
    details: list[str]
    segments: dict[str, str]


def measures(report: dict[str, Any]) -> list[tuple[str, str, str]]:
    """The name, value and context of each measure that the report defines."""

    def shown(key: str) -> str:
        return figure(report.get(key))

    top = "Top-label " if "classes" in report else ""
    rows = [
        ("Brier score", report["brier"], f"{shown('uncertainty')} by the base rate alone"),
        ("Log loss", report["log_loss"], ""),
        (f"{top}ECE", report["ece"], f"{shown('ece_noise_floor')} from chance alone"),
        (f"{top}MCE", report["mce"], f"at least {shown('mce_lower_bound')} is not chance"),
        (
            "Classwise ECE",
            report.get("classwise_ece"),
            f"{shown('classwise_ece_noise_floor')} from chance alone",
        ),
        ("Accuracy", report.get("accuracy"), ""),
        (f"{top}AUC", report.get("auc"), "0.5 is guessing"),
        ("Calibration slope", report.get("calibration_slope"), "1 is right"),
        ("Calibration intercept", report.get("calibration_intercept"), "0 is right"),
    ]
    tests = {
        "Hosmer-Lemeshow p": report.get("hosmer_lemeshow"),
        "Spiegelhalter p": report.get("spiegelhalter"),
    }
    return [(name, figure(value), context) for name, value, context in rows if value is not None] + [
        (name, "<0.0001" if test["p_value"] < 1e-4 else figure(test["p_value"], 2), "")
        for name, test in tests.items()
        if test and test["p_value"] is not None
    ]


def compared(answer: dict[str, Any]) -> list[tuple[str, str, str, str, str]]:
    """For each view and loss of a comparison: its name, both values, their difference and its interval."""
    rows = []
    for view, difference in reversed(answer["difference"].items()):
        for key, name in (("log_loss", "Log loss"), ("brier", "Brier score")) if difference else ():
            a, b, gap = answer["a"][view][key], answer["b"][view][key], difference[key]
            interval = f"{figure(gap['low'], 2)} to {figure(gap['high'], 2)}"
            rows.append((f"{name}, {view}", figure(a, 4), figure(b, 4), figure(gap["estimate"], 2), interval))
    return rows

"""Numbers and times as people read them, the same on a page and in a terminal."""

import math
from datetime import UTC, datetime
from typing import Any

UNDEFINED = "\u2013"
OFFSETS_NAMED = 5


def figure(value: float | None, digits: int = 3) -> str:
    """Significant digits, since a rare event's Brier score may be 0.00042."""
    if value is None:
        return UNDEFINED
    if value == 0 or not 1e-6 <= abs(value) < 1e6:
        return f"{value:.{digits - 1}g}"
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def percent(share: float | None) -> str:
    """One decimal, or as many as it takes not to round to 0% or 100%."""
    if share is None:
        return UNDEFINED
    margin = min(abs(share), abs(1 - share))
    decimals = 1 if margin == 0 else min(6, max(1, -1 - math.floor(math.log10(margin))))
    return f"{100 * share:.{decimals if margin else 0}f}%"


def score_range(of_bin: dict[str, Any]) -> str:
    return " to ".join(percent(of_bin[edge]).replace(".0%", "%") for edge in ("lower", "upper"))


def count(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:,.0f}"


def seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def moment(time: str | None) -> str:
    return datetime.fromisoformat(time).astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S") if time else UNDEFINED


def time_unit(seconds: float) -> tuple[int, str]:
    """The largest unit of which this is at least two."""
    units = ((86400, "days"), (3600, "hours"), (60, "minutes"))
    return next((unit for unit in units if seconds >= 2 * unit[0]), (1, "seconds"))


def duration(seconds: float) -> str:
    size, name = time_unit(seconds)
    return f"{figure(seconds / size, 2)} {name}"


def delay_summary(curve: dict[str, Any]) -> str:
    text = (
        f"half come within {duration(curve['median_seconds'])}, 90% within {duration(curve['p90_seconds'])}"
    )
    if curve["past_horizon"] >= 0.01:
        text += f"; since they slowed, up to {curve['past_horizon']:.0%} come too late for the horizon"
    return text if curve["complete"] else f"so far, {text}; slower ones may not have shown yet"


def parameters(params: dict[str, Any]) -> str:
    """A map's scalar parameters; its vectors and matrices would fill the page."""
    return ", ".join(
        f"{name} = {figure(value)}" for name, value in params.items() if isinstance(value, int | float)
    )


def offsets_in_words(form: dict[str, Any]) -> str:
    """Of a map in its JSON form."""
    named = [
        (f"{name}:{value}", each)
        for name, own in form.get("offsets", {}).items()
        for value, each in own.items()
    ]
    if not named:
        return "none differs enough to get an offset"
    largest = sorted(named, key=lambda each: -abs(_largest(each[1])))[:OFFSETS_NAMED]
    listing = ", ".join(f"{name} {offset(each)}" for name, each in largest) + ", ..." * (
        len(named) > len(largest)
    )
    return f"{len(named):,} {'has an offset' if len(named) == 1 else 'have offsets'}: {listing}"


def offset(value: float | list[float] | None) -> str:
    """For K classes, that of the class which moves most."""
    if value is None:
        return UNDEFINED
    return signed(_largest(value)) + (
        f" on class {value.index(_largest(value))}" if isinstance(value, list) else ""
    )


def _largest(offset: float | list[float]) -> float:
    return max(offset, key=abs) if isinstance(offset, list) else offset


def offset_count(form: dict[str, Any]) -> str:
    offsets = form.get("offsets") or {}
    total = sum(map(len, offsets.values()))
    return f"{total:,} offset{'s' * (total > 1)} by {', '.join(offsets)}" if total else ""


def signed(value: float) -> str:
    return f"{value:+z.2f}"


def gain(over_raw: dict[str, Any] | None) -> str:
    """The share of the raw log loss that the maps have saved."""
    if not over_raw or not over_raw["raw"]:
        return UNDEFINED
    share = over_raw["log_loss"] / over_raw["raw"]
    return "none" if abs(share) < 5e-5 else f"{100 * share:+.{1 if abs(share) >= 0.01 else 2}f}%"


def evidence(facts: dict[str, Any] | None) -> str:
    """What a decision rested on."""
    facts, sentences = facts or {}, []
    rows = f" on {count(facts['held_out_rows'])} held-out pairs" if facts.get("held_out_rows") else ""
    if lead := facts.get("lead_nats"):
        sentences.append(f"It led by {figure(lead)} nats of log loss{rows}.")
    elif leads := facts.get("leads_nats"):
        each = ", ".join(f"{method} {figure(nats)}" for method, nats in leads.items())
        sentences.append(f"Leads in nats of log loss{rows}: {each}.")
    if change := facts.get("logit_change"):
        sentences.append(f"It moves a typical logit by {figure(change, 2)}.")
    sentences += [f"Ruled out {method}: {why}." for method, why in (facts.get("refused") or {}).items()]
    return " ".join(sentences)

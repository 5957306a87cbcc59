"""The service's answers, laid out for a terminal."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

Json = dict[str, Any]

NUMBERS_LISTED = 5
_STATE_STYLES = {
    "retrain": "bold red",
    "drifting": "red",
    "suspect": "yellow",
    "waiting": "yellow",
    "valid": "green",
}


def models(answer: Json) -> None:
    """Those that need a person come first."""
    urgency = list(_STATE_STYLES)
    rows = [
        (
            _name(each),
            _state(each),
            _calibrator(each),
            f"{each['judged']:,}",
            " ".join([each["reason"], *_early_warning(each), *each["warnings"]]),
        )
        for each in sorted(answer["models"], key=lambda each: (urgency.index(each["state"]), _name(each)))
    ]
    _print(("Model", "State", "Calibrator", "Judged", "Why"), rows, "No models yet: send some events.")
    if not answer["complete"]:
        print("Some models may be missing: their worker did not answer, or has not loaded them.")
    for problem in answer.get("problems", ()):
        Console().print(Text(f"Problem at {problem['worker']}: {problem['detail']}", "red"))


def _error(error: Json) -> str:
    interval = f"{error['low']:+.2f} to {error['high']:+.2f}"
    return f"{error['logit']:+.2f} on the logit ({interval}), on {error['pairs']:,} pairs"


def _gain(gain: Json) -> str:
    return f"log loss {gain['served']:.4f} served, {gain['raw']:.4f} raw"


def status(answer: Json) -> None:
    coverage = answer["label_coverage"]
    facts = {
        "Model": _name(answer),
        "State": _state(answer),
        "Why": answer["reason"],
        "Present error": answer["error"] and _error(answer["error"]),
        "Gain over raw": answer["gain_over_raw"] and _gain(answer["gain_over_raw"]),
        "Warnings": " ".join(answer["warnings"]),
        "Setting that would help": answer["setting"],
        "Changed at": _time(answer["incident"] and answer["incident"]["changed_at"]),
        "Calibrator": _calibrator(answer),
        **_proposal(answer["awaiting_approval"]),
        "Drifting segments": answer["drifting_segments"] and ", ".join(answer["drifting_segments"]),
        "Served at or above": ", ".join(
            f"{each['threshold']:g}: {each['share_above']:.2%} of the latest {each['predictions']:,}"
            for each in answer["thresholds"]
            if each["share_above"] is not None
        ),
        "Early warning": answer["early_warning"] and answer["early_warning"]["reason"],
        "Scores": answer["score_shift"] and "they have shifted",
        "Delay of positives": answer["delay_curve"] and _delay(answer["delay_curve"]),
        "Label coverage": coverage is not None and f"{coverage:.1%}",
        "Last prediction": _time(answer["last_prediction_at"]),
        "Last outcome": _time(answer["last_outcome_at"]),
        "Events": {fate: count for fate, count in answer["counts"].items() if count},
    }
    _print(("", ""), [(name, fact) for name, fact in facts.items() if fact], "")


def comparison(answer: Json) -> None:
    from calibwatch.pages.measures import compared

    Console().print(_text(answer["reason"]), soft_wrap=True)
    if rows := compared(answer):
        a, b = (f"{side}: {answer[side]['model_version'] or 'unversioned'}" for side in "ab")
        _print(("", "", "", "", ""), [("", a, b, "b less a", "99% interval"), *rows], "")


def report(answer: Json) -> None:
    from calibwatch.pages.formats import percent
    from calibwatch.pages.measures import measures
    from calibwatch.pages.stakes import money_sheet, threshold_sheet

    window = answer["window"]
    span = window["from"] and window["to"] and f"{_time(window['from'])} to {_time(window['to'])}"
    rows = [
        ("Model", _name(answer), ", ".join(filter(None, (answer["view"], answer["segment"])))),
        ("Predicted" if window["name"] == "days" else "Window", span, window.get("note")),
        ("Pairs", f"{answer['n']:,}", "some labels may yet come or change" if answer["provisional"] else ""),
    ]
    if answer["n"]:
        rows.append(("Observed", percent(answer["base_rate"]), f"{percent(answer['mean_score'])} predicted"))
        rows += measures(answer)
    _print(("", "", ""), rows, "")
    for sheet in (threshold_sheet(answer), money_sheet(answer)):
        if sheet.rows:
            print()
            _print(sheet.header, sheet.rows, "")


def versions(answer: Json) -> None:
    rows = [
        (
            f"{each['version']}{' (current)' if each['version'] == answer['current'] else ''}",
            _time(each["at"]),
            _map(each),
            each["source"],
            "; ".join(filter(None, (each["reason"], _flips(each)))),
        )
        for each in answer["versions"]
    ]
    _print(("Version", "Since", "Map", "Source", "Why"), rows, "No versions.")


def incidents(answer: Json) -> None:
    rows = [
        (
            each["kind"] if each["segment"] is None else each["segment"],
            _time(each["changed_at"]),
            _time(each["at"]),
            _time(each["cleared_at"]) or "open",
            each["reason"],
        )
        for each in answer["incidents"]
    ]
    _print(("What", "Began", "Noticed", "Cleared", "Why"), rows, "No incidents.")


def decisions(answer: Json) -> None:
    rows = [(_time(each["at"]), each["action"], each["reason"]) for each in answer["decisions"]]
    _print(("At", "Action", "Why"), rows, "No decisions.")


def audit(entries: list[Json]) -> None:
    rows = [(_time(each["at"]), _name(each), each["actor"], _deed(each), each["reason"]) for each in entries]
    _print(("At", "Model", "Who", "What", "Why"), rows, "No entries.")


def _deed(entry: Json) -> str:
    details, action = entry["details"], entry["action"].replace("_", " ")
    match entry["kind"]:
        case "version":
            return f"version {entry['version']} {action}: {_map(details)}"
        case "proposal":
            return f"map {entry['proposal']} {action}"
        case "incident":
            return f"{details['segment'] or details['kind']} incident {action}"
        case "command":
            return f"{action} command" + (f" refused: {details['error']}" if "error" in details else "")
        case "settings":
            changes = (
                (name, _describe(each["old"]), _describe(each["new"])) for name, each in details.items()
            )
            return "; ".join(f"{name} from {old} to {new}" for name, old, new in changes)
    return str(action)


def settings(answer: Json) -> None:
    rows = [
        (
            name,
            json.dumps(each["value"]),
            each["source"],
            json.dumps(each["configured"]) * (each["source"] == "run_time"),
        )
        for name, each in answer["settings"].items()
    ]
    _print(("Setting", "Value", "From", "After a reset"), rows, "")
    if not answer["exists"]:
        print(_text(f"No model is called {answer['model']!r} yet; it would start with these.").plain)


def predictions(answer: Json) -> None:
    rows = [
        (
            each["model_version"],
            _time(each["timestamp"]),
            {name: each[name] for name in ("score", "logit", "scores", "logits") if name in each},
            "unknown" if each["calibrator_version"] is None else each["calibrator_version"],
            each["served"],
            each["outcome"],
        )
        for each in answer["predictions"]
    ]
    _print(("Model version", "Predicted", "Raw", "Calibrator", "Served", "Outcome"), rows, "")


def dead_letters(answer: Json) -> None:
    rows = [
        (_time(each["at"]), each["model"], each["reason"], each["event"]) for each in answer["dead_letters"]
    ]
    _print(("At", "Model", "Reason", "Event"), rows, "No rejected events.")


def current(answer: Json) -> None:
    pinned = ", pinned" if answer["pinned"] else ""
    print(_text(f"Serving version {answer['version']}{pinned}: {_map(answer)}").plain)


def _proposal(proposal: Json | None) -> Json:
    if not proposal:
        return {}
    changes = (
        f"{100 * each['served']:.3g}% to {100 * each['proposed']:.3g}%"
        for each in proposal["changes"]
        if each["served"] != each["proposed"]
    )
    return {
        "Awaiting approval": f"{proposal['id']} since {_time(proposal['at'])}: {_map(proposal)}",
        "Its evidence": proposal["summary"],
        "Its base map would change" if "offsets" in proposal else "It would change": ", ".join(changes),
        "Decisions": _flips(proposal),
    }


def _flips(version: Json) -> str:
    if not version.get("flips"):
        return ""
    from calibwatch.pages.stakes import flips_in_words

    return flips_in_words(version["flips"])


def _delay(curve: Json) -> str:
    from calibwatch.pages.formats import delay_summary  # the pages are slow to import

    return delay_summary(curve)


def _early_warning(status: Json) -> list[str]:
    return [f"Early warning: {status['early_warning']['reason']}."] if status["early_warning"] else []


def _name(status: Json) -> str:
    return "@".join(filter(None, (status["model"], status["model_version"])))


def _state(status: Json) -> Text:
    return Text(status["state"], _STATE_STYLES[status["state"]])


def _calibrator(status: Json) -> str:
    notes = (", pinned" if status["pinned"] else "") + (
        ", one to approve" if status["awaiting_approval"] else ""
    )
    return f"{status['calibrator_version']} {status['method']}{notes}"


def _map(version: Json) -> str:
    base = f"{version['method']} {_describe(version['params'])}".strip()
    if "offsets" not in version:
        return base
    from calibwatch.pages.formats import offset_count

    return f"{base}, {offset_count(version)}"


def _time(instant: str | None) -> str | None:
    """RFC 3339 in UTC, to the second."""
    return instant and f"{instant[:10]} {instant[11:19]}Z"


def _describe(value: object) -> str:
    match value:
        case None:
            return ""
        case float():
            return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
        case dict():
            return ", ".join(f"{name}={_describe(each)}" for name, each in value.items())
        case list() if len(value) > NUMBERS_LISTED:
            return f"[{len(value)} values]"
        case list():
            return f"[{', '.join(map(_describe, value))}]"
    return str(value)


def _text(value: object) -> Text:
    """Names and events come from producers, so neither markup nor a terminal's escape codes may act."""
    if isinstance(value, Text):
        return value
    return Text("".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in _describe(value)))


def _print(headings: Sequence[str], rows: Sequence[Iterable[object]], when_empty: str) -> None:
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=None, pad_edge=False, show_header=any(headings))
    for row in rows:
        table.add_row(*map(_text, row))
    Console().print(table if rows else Text(when_empty))

"""Each story is run by ``promtool test rules``, at one sample a minute, with the rules as shipped.

A story names every alert that fires at each minute it checks, so it also shows that all others are silent.
"""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from scenarios.programs import require
from tests.support.prometheus import ALERT_RULES

RULES = [rule for group in yaml.safe_load(ALERT_RULES.read_text())["groups"] for rule in group["rules"]]
MODEL = 'model="fraud"'
LINE = f'{MODEL}, model_version="v1"'


class Story(NamedTuple):
    about: str
    series: dict[str, str]
    firing: dict[int, list[str]]
    """Alert names by minute, without the common prefix."""


def of(name, labels=LINE, worker="a"):
    prefix = "" if name == "up" else "calibwatch_"
    return f'{prefix}{name}{{job="calibwatch", instance="{worker}", {labels}}}'


def worker(name, instance="a"):
    return of(name, "", instance)


def problem(kind):
    return of("problem", f'kind="{kind}"')


def moved(name, labels=LINE, *, at):
    """A flag that stays up while worker a dies and b takes over three minutes later."""
    return {of(name, labels): f"1x{at} stale", of(name, labels, "b"): f"_x{at + 4} 1x500"}


def around(minute, *alerts):
    return {each: list(alerts) for each in range(minute - 1, minute + 12)}


ALARM, JUDGED = of("drift_alarm"), of("judged_pairs_total")
CHANGED_AT = of("calibrator_changed_timestamp_seconds")
REJECTED = f'{MODEL}, fate="rejected"'
RECEIVED = {of("events_received_total", MODEL): "0+1000x100"}
STORE_UP, SOURCE_ERRORS = {worker("store_up"): "1x60"}, of("source_errors_total", 'source="redis"')
TAKEN_IN = {of("ingested_events_total", 'source="http"'): "0+1000x100"}
UNREADABLE = of("rejected_events_total", 'reason="json"')
MISSING = f'{LINE}, cause="labels_missing", setting="missing_means_negative"'
SEGMENT = f'{LINE}, segment="country:KR"'
SECOND_WORKER = {worker("up", "b"): "1x100", worker("store_up", "b"): "1x100", worker("store_up"): "1x100"}

STORIES = {
    "a busy model stays wrong": Story(
        "MapInvalid",
        {ALARM: "1x100 0x20", JUDGED: "0+10000x120"},
        {60: [], 70: ["MapInvalid"], 101: []},
    ),
    "refits lose to the base map": Story(
        "RefitsLost", {of("fallbacks_total"): "0x20 1x100"}, {25: [], 35: ["RefitsLost"], 100: []}
    ),
    "a wandering model is followed": Story(
        "RefitsLost",
        {of("fallbacks_total"): "2x500", of("wandering"): "1x500", ALARM: "0x500", JUDGED: "0+10000x500"},
        {450: []},
    ),
    "a large nightly delivery brings a refit, which the next will confirm": Story(
        "MapInvalid",
        {ALARM: "1x500", of("map_being_confirmed"): "0x9 1x490", JUDGED: "0+100000x10 1000000x490"},
        {65: [], 400: []},
    ),
    "a wrong map is pinned": Story(
        "MapInvalid", {ALARM: "1x70", of("calibrator_pinned"): "1x70"}, {61: ["MapInvalid"]}
    ),
    "the mended map waits for approval": Story(
        "MapInvalid",
        {ALARM: "1x70", of("calibrator_awaiting_approval"): "1x70"},
        {30: ["ApprovalWaiting"], 61: ["ApprovalWaiting", "MapInvalid"]},
    ),
    "the page holds through a quiet night": Story(
        "MapInvalid",
        {ALARM: "1x400", JUDGED: "0+10000x80 800000x320"},
        {200: ["MapInvalid"], 390: ["MapInvalid"]},
    ),
    "the page holds through a takeover": Story(
        "MapInvalid",
        moved("drift_alarm", at=80) | moved("calibrator_pinned", at=80),
        around(80, "MapInvalid"),
    ),
    "refits mend each drift": Story(
        "MapInvalid", {ALARM: "1x40 0x10 1x40 0x30", JUDGED: "0+10000x120"}, {40: [], 70: [], 92: []}
    ),
    "a dead worker's last alarm": Story(
        "MapInvalid",
        {ALARM: "1x10 stale", of("drift_alarm", worker="b"): "_x11 0x80", JUDGED: "0+10000x90"},
        {70: []},
    ),
    "ECE and MCE are large but the test is quiet": Story(
        "MapInvalid",
        {ALARM: "0x400", of("ece"): "0.3x400", of("mce"): "0.9x400", of("score_shift"): "1x400"},
        {400: []},
    ),
    "a slow model stays wrong": Story(
        "RefitSlow", {ALARM: "1x400", JUDGED: "900000+2x400"}, {120: [], 361: ["RefitSlow"]}
    ),
    "a slow model is mended in five hours": Story("RefitSlow", {ALARM: "1x300 0x100"}, {299: [], 370: []}),
    "refits fail": Story(
        "RefitNotHelping",
        moved("drift_alarm", at=70) | moved("refit_not_helping", at=70) | {JUDGED: "0+10000x100"},
        {29: []} | around(70, "RefitNotHelping"),
    ),
    "a later refit works": Story("RefitNotHelping", {of("refit_not_helping"): "1x20 0x30"}, {20: [], 40: []}),
    "one cause gives one page": Story(
        "RetrainNeeded",
        {ALARM: "1x400", JUDGED: "0+10000x400", of("refit_not_helping"): "1x400"}
        | moved("retrain_needed", at=70),
        around(70, "RetrainNeeded") | {390: ["RetrainNeeded"]},
    ),
    "the ranking comes back": Story("RetrainNeeded", {of("retrain_needed"): "1x10 0x20"}, {10: [], 20: []}),
    "nobody approves": Story(
        "ApprovalWaiting", moved("calibrator_awaiting_approval", at=20), around(20, "ApprovalWaiting")
    ),
    "approved at once": Story("ApprovalWaiting", {of("calibrator_awaiting_approval"): "1x5 0x20"}, {12: []}),
    "one segment drifts": Story(
        "SegmentDrifting", moved("segment_drift_alarm", SEGMENT, at=70), around(70, "SegmentDrifting")
    ),
    "a segment drifts with the whole model": Story(
        "SegmentDrifting", {of("segment_drift_alarm", SEGMENT): "1x90", ALARM: "1x90"}, {80: []}
    ),
    "chargebacks run high": Story(
        "EarlyWarning", moved("early_warning", at=70), {59: []} | around(70, "EarlyWarning")
    ),
    "clicks are refitted within the hour": Story(
        "EarlyWarning", {of("early_warning"): "1x25 0x60"}, {25: [], 65: []}
    ),
    "labels stop": Story("LabelsStalled", moved("labels_stalled", at=40), around(40, "LabelsStalled")),
    "labels pause": Story("LabelsStalled", {of("labels_stalled"): "1x20 0x30"}, {20: [], 35: []}),
    "labels never come": Story(
        "LabelsUnusable", moved("cannot_judge", MISSING, at=70), around(70, "LabelsUnusable")
    ),
    "labels are on their way": Story(
        "LabelsUnusable", {of("cannot_judge", f'{LINE}, cause="labels_pending"'): "1x100"}, {90: []}
    ),
    "a tenth is rejected, through a takeover": Story(
        "EventsRejected",
        {
            of("events_received_total", MODEL): "0+1000x40 stale",
            of("events_total", REJECTED): "0+100x40 stale",
            of("events_received_total", MODEL, "b"): "_x44 44000+1000x40",
            of("events_total", REJECTED, "b"): "_x44 4400+100x40",
            UNREADABLE: "0+100x100",
        }
        | TAKEN_IN,
        around(40, "EventsRejected"),
    ),
    "old rejections move between workers": Story(
        "EventsRejected",
        RECEIVED
        | {
            of("events_total", REJECTED): "5000x10 stale _x9 5002+1x60",
            of("events_total", REJECTED, "b"): "_x11 5000x9 stale",
        },
        {minute: [] for minute in range(10, 60, 5)},
    ),
    "one bad batch": Story(
        "EventsRejected", RECEIVED | {of("events_total", REJECTED): "0x10 900x80"}, {24: [], 33: []}
    ),
    "input cannot be read": Story(
        "InputRejected", TAKEN_IN | {UNREADABLE: "0+50x100"}, {30: ["InputRejected"]}
    ),
    "a few lines cannot be read": Story("InputRejected", TAKEN_IN | {UNREADABLE: "0+2x100"}, {60: []}),
    "a new model finds no place": Story(
        "ModelsFull", {problem("models_full"): "1x10 0x9"}, {8: ["ModelsFull"], 12: []}
    ),
    "junk gives way": Story("ModelsFull", {worker("evicted_models_total"): "0+5x20"}, {15: []}),
    "the log piles up": Story(
        "Backlog", {worker("backlog_bytes"): "0+10000000x60"}, {20: [], 40: ["Backlog"]}
    ),
    "the topic piles up": Story(
        "Backlog", {of("source_lag_messages", 'source="kafka"'): "0+50000x60"}, {40: ["Backlog"]}
    ),
    "a source cannot be read": Story(
        "SourceFailing", STORE_UP | {SOURCE_ERRORS: "0+120x60"}, {10: [], 20: ["SourceFailing"]}
    ),
    "a source fails once": Story("SourceFailing", STORE_UP | {SOURCE_ERRORS: "0x5 3x60"}, {22: [], 40: []}),
    "bursts drain": Story("Backlog", {worker("backlog_bytes"): "0 200000000x6 " * 8}, {30: [], 55: []}),
    "the store is emptied": Story("StateLost", {problem("state_lost"): "0x5 1x60"}, {17: ["StateLost"]}),
    "clients hold maps that the store lacks": Story(
        "StateLost", moved("problem", 'kind="maps_lost"', at=20), around(20, "StateLost")
    ),
    "a restore follows at once": Story("StateLost", {problem("maps_lost"): "1x4 0x30"}, {9: [], 15: []}),
    "a failover loses writes": Story(
        "WritesLost", {problem("writes_lost"): "0x5 1x60"}, {12: ["WritesLost"]}
    ),
    "a failover loses nothing": Story("WritesLost", {problem("writes_lost"): "0x30"}, {12: []}),
    "the engine stalls and is restarted": Story(
        "EngineStalled", {problem("engine_stalled"): "0x5 1 0x60"}, {15: ["EngineStalled"], 40: []}
    ),
    "the engine gets on": Story("EngineStalled", {problem("engine_stalled"): "0x30"}, {15: []}),
    "two workers have one address": Story("SharedUrl", {problem("shared_url"): "1x30"}, {15: ["SharedUrl"]}),
    "two workers overlap in a deploy": Story(
        "SharedUrl", {problem("shared_url"): "1x3 0x30"}, {3: [], 12: []}
    ),
    "the store is down": Story(
        "NotReady",
        {
            worker("ready"): "1x5 0x30",
            worker("store_up"): "1x5 0x30",
            worker("partitions"): "16x35",
            worker("owned_partitions"): "16x5 0x30",
        },
        {10: [], 25: ["NotReady"]},
    ),
    "one worker is still ready": Story(
        "NotReady", {worker("ready"): "0x30", worker("ready", "b"): "1x30"}, {25: []}
    ),
    "nobody takes over": Story(
        "PartitionsUnowned",
        {worker("partitions"): "16x30", worker("owned_partitions"): "12x30", worker("store_up"): "1x30"},
        {15: ["PartitionsUnowned"]},
    ),
    "two workers share the partitions": Story(
        "PartitionsUnowned",
        SECOND_WORKER
        | {worker("partitions", each): "16x30" for each in "ab"}
        | {worker("owned_partitions"): "16x5 8x25", worker("owned_partitions", "b"): "0x7 8x23"},
        {8: [], 25: []},
    ),
    "a wandering model's versions are one notice": Story(
        "MapChanged",
        {of("calibrator_version"): "0x9 1+1x60 61x90", CHANGED_AT: "0x9 600+60x60 4200x90"},
        {9: [], 12: ["MapChanged"], 125: ["MapChanged"], 135: []},
    ),
    "a new model has the identity": Story(
        "MapChanged", {of("calibrator_version"): "0x30", CHANGED_AT: "0x30"}, {20: []}
    ),
    "the receiver is gone": Story(
        "WebhookFailing", {problem("webhook_failing"): "1x30"}, {20: ["WebhookFailing"]}
    ),
    "the receiver restarts": Story(
        "WebhookFailing", {problem("webhook_failing"): "1x5 0x25"}, {4: [], 20: []}
    ),
    "one of two workers is down": Story("WorkerDown", {worker("up", "b"): "0x30"}, {20: ["WorkerDown"]}),
    "one of two workers is cut off": Story(
        "WorkerDown", SECOND_WORKER | {worker("store_up", "b"): "0x30"}, {20: ["WorkerDown"]}
    ),
    "a worker restarts": Story("WorkerDown", {worker("up", "b"): "1x5 0x5 1x20"}, {11: [], 25: []}),
    "every worker is down": Story(
        "Down", {worker("up"): "1x5 0x30", worker("up", "b"): "1x5 0x30"}, {8: [], 30: ["Down"]}
    ),
    "every target is gone": Story("Down", {worker("up"): "1x5 stale"}, {12: ["Down"]}),
    "the only worker restarts": Story("Down", {worker("up"): "1x5 0x2 1x20"}, {8: [], 12: []}),
}


@pytest.mark.parametrize("name", STORIES)
def test_story(name, tmp_path):
    story = STORIES[name]
    series = {worker("up"): "1x500"} | story.series
    checks = [
        {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="Calibwatch{each}"}}', "value": 1} for each in alerts],
        }
        for minute, alerts in story.firing.items()
    ]
    inputs = [{"series": key, "values": values.strip()} for key, values in series.items()]
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    path = tmp_path / "story.yml"
    path.write_text(yaml.safe_dump({"rule_files": [str(ALERT_RULES)], "tests": [case]}))
    run = subprocess.run([require("promtool"), "test", "rules", path], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_alert_has_a_firing_story_a_silent_story_and_a_runbook(rule):
    name = rule["alert"].removeprefix("Calibwatch")
    stories = [story for story in STORIES.values() if story.about == name]
    assert {any(name in alerts for alerts in story.firing.values()) for story in stories} == {True, False}

    page, anchor = rule["annotations"]["runbook"].split("#")
    text = (Path(__file__).parents[2] / page).read_text()
    assert anchor == rule["alert"].lower()
    runbook = text.split(f"### {rule['alert']}\n")[1].split("\n#")[0]
    assert len(re.findall(r"^\d\. ", runbook, re.MULTILINE)) >= 2
    assert f"(`{rule['labels']['severity']}`, after {rule['for']})" in runbook

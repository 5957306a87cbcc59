"""One drift, seen by real Prometheus and Alertmanager: every dashboard query, and the page at the end."""

import json
import math
import re
import signal
import threading
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from pathlib import Path
from string import Template
from typing import NamedTuple

import pytest
import yaml

from dashboards import rendered
from scenarios.programs import wait_until
from scenarios.redis import RedisServer
from scenarios.service import Service
from tests.ops.traffic import drifting_pairs
from tests.support.prometheus import ALERT_RULES, Alertmanager, Prometheus

TOKENS = {f"{role}_token": f"{role}-0123456789abcdef" for role in ("read", "ingest", "admin")}
VARIABLES = {
    "job": "calibwatch",
    "namespace": "",
    "model": "fraud",
    "version": "v1",
    "model_version": "v1",
    "window": "24h",
    "__interval": "3s",
    "__rate_interval": "4s",
    "__rate_interval_ms": "4000",
}


class Stack(NamedTuple):
    workers: list[Service]
    prometheus: Prometheus
    heard: list[tuple[str, str, dict]]


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.heard += [
            (body["receiver"], alert["status"], alert["labels"]) for alert in body["alerts"]
        ]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def hurried_rules():
    """The shipped expressions, with one second for each `for`."""
    rules = yaml.safe_load(ALERT_RULES.read_text())
    for rule in (rule for group in rules["groups"] for rule in group["rules"]):
        rule["for"] = "1s"
    return rules


def hurried_routes(url):
    config = yaml.safe_load((Path(__file__).parents[2] / "deploy/compose/alertmanager.yml").read_text())
    config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    for receiver in config["receivers"]:
        receiver["webhook_configs"] = [{"url": url}]
    return config


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    with ExitStack() as running:
        redis = running.enter_context(RedisServer(folder))
        workers = [
            Service(folder, "thresholds = [0.5]", store=redis.url, lease=4, checkpoint_interval=1, **TOKENS)
            for _ in "ab"
        ]
        for worker in workers:
            running.enter_context(closing(worker)).launch()
        webhook = running.enter_context(HTTPServer(("127.0.0.1", 0), Webhook))
        webhook.heard = []
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        running.callback(webhook.shutdown)
        routes = hurried_routes(f"http://127.0.0.1:{webhook.server_port}")
        alertmanager = running.enter_context(Alertmanager(folder, routes))
        for worker in workers:
            wait_until(worker.ready, timeout=200)
        urls = [worker.url for worker in workers]
        options = {"token": TOKENS["read_token"], "rules": hurried_rules(), "alertmanager": alertmanager}
        prometheus = running.enter_context(Prometheus(folder, urls, **options))
        wait_until(lambda: prometheus.values("calibwatch_owned_partitions") == [8, 8])
        yield Stack(workers, prometheus, webhook.heard)


def queries_of(dashboard):
    """Each query by its place. An annotation marks a moment, so it is sought over the whole run."""
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            yield f"{panel['title']} {target['refId']}", target["expr"]
    for annotation in dashboard["annotations"]["list"]:
        yield annotation["name"], f"max_over_time(({annotation['expr']})[5m:1s])"
    for variable in dashboard["templating"]["list"]:
        if listed := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            has_label = "" if listed[2] == "namespace" else f" unless on ({listed[2]}) vector(1)"
            yield variable["name"], listed[1] + has_label
        elif result := re.fullmatch(r"query_result\((.*)\)", variable["query"]):
            yield variable["name"], result[1]


def test_every_dashboard_query_has_data_and_a_mended_drift_notifies_nobody(stack):
    worker, seeds = stack.workers[0], count()

    def send(sound, drifted):
        pairs = drifting_pairs(sound, drifted, next(seeds))
        segments = {"country": ["KR", "FR"] * ((sound + drifted) // 2)}
        ids = [f"{next(seeds)}" for _ in pairs["score"]]
        worker.send_columns(
            model="fraud",
            model_version="v1",
            id=ids,
            score=pairs["score"],
            segments=segments,
            amount=[25] * len(ids),
        )
        worker.send_columns(model="fraud", id=ids, outcome=pairs["outcome"])

    send(4000, 0)
    worker.send([{"model": "unlabelled", "id": 1, "score": 0.5}])
    wait_until(lambda: stack.prometheus.query('calibwatch_calibrator_version{model="fraud"} offset 4s'))
    send(0, 12_000)
    empty = {
        (path.stem, place): Template(query).substitute(VARIABLES)
        for path, text in rendered().items()
        for place, query in queries_of(json.loads(text))
    }

    def all_have_data():
        send(0, 100)
        for place, query in list(empty.items()):
            if any(map(math.isfinite, stack.prometheus.values(query))):
                del empty[place]
        return not empty

    with suppress(TimeoutError):
        wait_until(all_have_data, interval=0.5)
    assert not empty
    fleet = json.loads(next(text for path, text in rendered().items() if "fleet" in path.stem))
    (table,) = (panel for panel in fleet["panels"] if panel["title"] == "Models" and panel["type"] == "table")
    for target in table["targets"]:
        rows = stack.prometheus.query(Template(target["expr"]).substitute(VARIABLES))
        assert {labels["row"] for labels, _ in rows} <= {"fraud\tv1", "unlabelled\t"}
    in_rules = set(re.findall(r"calibwatch_\w+", ALERT_RULES.read_text()))
    assert {name for name in in_rules if not stack.prometheus.query(f"last_over_time({name}[5m])")} == set()
    assert worker.get("/v1/models/fraud")["calibrator_version"] > 0
    assert not stack.prometheus.query('max_over_time(ALERTS{model="fraud", severity!="info"}[5m])')


def drift_while_pinned(stack, model):
    worker = stack.workers[0]
    worker.send_columns(model=model, **drifting_pairs(3000, 0))
    worker.http.post(f"/v1/models/{model}/pin").raise_for_status()
    worker.send_columns(model=model, **drifting_pairs(0, 6000, seed=1))
    labels = {
        "alertname": "CalibwatchMapInvalid",
        "severity": "critical",
        "job": "calibwatch",
        "model": model,
    }
    wait_until(lambda: ("page", "firing", labels) in stack.heard)
    return labels


def test_a_drift_that_needs_a_person_pages_and_the_runbook_resolves_it(stack):
    labels = drift_while_pinned(stack, "pinned")
    worker, seeds = stack.workers[0], count(2)
    worker.http.post("/v1/models/pinned/unpin").raise_for_status()

    def resolved():
        worker.send_columns(model="pinned", **drifting_pairs(0, 1000, next(seeds)))
        return ("page", "resolved", labels) in stack.heard

    wait_until(resolved, interval=0.3)


def test_the_page_holds_and_nothing_counts_twice_when_the_owner_dies(stack):
    labels = drift_while_pinned(stack, "moving")
    alarm = 'calibwatch_drift_alarm{model="moving"}'
    alert = 'ALERTS_FOR_STATE{alertname="CalibwatchMapInvalid", model="moving"}'
    ((before, _),) = stack.prometheus.awaited(alarm)
    active_since = stack.prometheus.values(alert)
    (owner,) = (worker for worker in stack.workers if worker.url.endswith(before["instance"]))
    owner.stop(signal.SIGKILL)

    taken_over = f'calibwatch_drift_alarm{{model="moving", instance!="{before["instance"]}"}} offset 2s'
    assert wait_until(lambda: stack.prometheus.values(taken_over)) == [1]
    assert stack.prometheus.values(alert) == active_since != []
    assert ("page", "resolved", labels) not in stack.heard
    assert stack.prometheus.value('calibwatch_events_received_total{model="moving"}') == 9000
    wait_until(lambda: any(each["alertname"] == "CalibwatchWorkerDown" for _, _, each in stack.heard))

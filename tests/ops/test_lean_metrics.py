"""`metrics = "lean"`: a fifth of the series, and all that the shipped alerts and dashboards read."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from calibwatch.api.gauges import FULL_SECONDS, Gauges
from dashboards import rendered
from scenarios.engine import Engine, traffic
from tests.support.prometheus import ALERT_RULES

ONLY_IN_AN_INCIDENT = {"Reliability, raw", "Reliability, served", "Pairs by served score", "Segments"}


def scrape(engine, metrics):
    gauges = Gauges(engine.now)
    gauges.add("m", engine.model(), engine.policies.default.model_copy(update={"metrics": metrics}))
    families = text_string_to_metric_families(b"".join(gauges.text()).decode())
    return {(each.name, frozenset(each.labels.items())): each.value for f in families for each in f.samples}


def selected(query, series):
    """For each selector in the query, the series that its fixed labels match."""
    for name, matchers in re.findall(r"(calibwatch_\w+)(\{[^}]*\})?", query.replace("$window", "24h")):
        labels = set(re.findall(r'(\w+)="([^"$]+)"', matchers))
        yield name, {each for each in series if each[0] == name and labels <= each[1]}


@pytest.fixture
def engine():
    engine = Engine()
    scores, outcomes = traffic(0, 6000)
    engine.send_columns(score=scores, outcome=outcomes)
    return engine.rest()


def test_a_sound_model_has_a_fifth_of_its_series_with_the_same_values(engine):
    full, lean = scrape(engine, "full"), scrape(engine, "lean")
    assert lean.items() <= full.items()
    assert 5 * len(lean) <= len(full)


def test_the_alerts_read_the_same_series_and_every_panel_has_data(engine):
    full, lean, rules = scrape(engine, "full"), scrape(engine, "lean"), ALERT_RULES.read_text()
    assert list(selected(rules, lean)) == list(selected(rules, full))
    lacking = set()
    for panel in (panel for text in rendered().values() for panel in json.loads(text)["panels"]):
        for target in panel["targets"]:
            pairs = zip(selected(target["expr"], full), selected(target["expr"], lean), strict=True)
            lacking |= {(panel["title"], name) for (name, before), (_, now) in pairs if before and not now}
    assert {name for title, name in lacking if title not in ONLY_IN_AN_INCIDENT} == {"calibwatch_wandering"}


def test_an_incident_brings_everything_back_until_a_day_after_it(engine):
    for seed in range(1, 12):
        scores, outcomes = traffic(seed, 3000, shift=0.8)
        engine.send_columns(engine.now + 1, score=scores, outcome=outcomes, segments={"half": [0, 1] * 1500})
    assert [each.cleared_at is not None for each in engine.watch().incidents] == [True]

    def of_the_version(metrics):
        return {each for each in scrape(engine, metrics) if "model_version" in dict(each[1])}

    assert of_the_version("lean") == of_the_version("full")
    engine.tick(engine.now + FULL_SECONDS + 1)
    assert 3 * len(of_the_version("lean")) < len(of_the_version("full"))

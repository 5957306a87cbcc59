"""The real service's page in real Chromium."""

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy.special import expit

from scenarios.programs import require, wait_until

MARKUP = '</title><img src=x onerror="document.title=1">{{7*7}}&model=x/#'
FITS_THE_SCREEN = "document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture
def page():
    """A tab whose errors, refused resources and requests to other hosts fail the test."""
    program = require("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        tab, complaints, requests = browser.new_page(), [], []
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("request", lambda request: requests.append(request.url))
        yield tab
        browser.close()
    assert complaints == []
    assert all(url.startswith(("http://127.0.0.1:", "file:", "data:")) for url in requests)


def send(live, model, rows, *, centre=0, shift=0, **columns):
    draw = np.random.default_rng(0)
    logits = draw.normal(centre, 1.5, rows)
    live.send_columns(model=model, logit=logits, outcome=draw.random(rows) < expit(logits + shift), **columns)


def test_from_an_empty_service_to_a_drifting_model(service, page):
    live = service('[models.drifting]\nrefit = "off"')
    page.goto(live.url)
    assert "/v1/events" in page.inner_text("main")
    assert page.get_attribute("meta[http-equiv=refresh]", "content").isdigit()
    page.goto("about:blank")  # or the page's own refresh could interrupt a later step

    send(live, "calm", 3000)
    send(live, "drifting", 8000, shift=1)
    send(live, "rare", 20_000, centre=-6)
    send(live, MARKUP, 300, model_version=MARKUP, segments={"land": [MARKUP] * 300})
    logits = np.random.default_rng(1).normal(size=(2, 900, 3))
    live.send_columns(model="classes", logits=logits[0], outcome=logits.sum(axis=0).argmax(axis=1))
    live.send([{"model": "unlabelled", "id": 1, "score": 0.5}, {"model": "unscored", "id": 1, "outcome": 1}])
    wait_until(lambda: len(live.get("/v1/models")["models"]) == 7)
    wait_until(lambda: live.get("/v1/models/drifting")["alarm"])

    page.goto(live.url)
    links = [link.get_attribute("href") for link in page.locator("tbody a").all()]
    page.click("tbody a")
    assert page.inner_text("h1") == "drifting"
    assert live.get("/v1/models/drifting")["reason"].lower() in page.inner_text(".verdict").lower()
    page.click("nav >> text=last_10000")
    assert (page.inner_text("h1"), page.inner_text("[aria-current]")) == ("drifting", "last_10000")
    assert page.locator("[aria-label='Reliability diagram'] .raw .interval").count() == 10
    assert page.locator("[aria-label='Brier score over time'] .band").count() == 1
    brier = live.get("/v1/models/drifting/report", window="last_10000")["brier"]
    assert f"{brier:.3f}" in page.inner_text("tr:has-text('Brier score')")

    page.set_viewport_size({"width": 360, "height": 700})
    texts = {}
    for link in ["/", *links]:
        assert page.goto(live.url + link).ok
        assert page.evaluate(FITS_THE_SCREEN), link
        assert page.locator("img, script").count() == 0
        texts[page.inner_text("h1")] = page.inner_text("main")
    assert f"land:{MARKUP}" in texts[f"{MARKUP} @ {MARKUP}"]
    assert "Class 2" in texts["classes"]
    assert "logit scale" in texts["rare"]
    assert "No labelled pairs" in texts["unlabelled"]


def test_the_html_report_stands_alone(run, tmp_path, page):
    cell = '"' + MARKUP.replace('"', '""') + '"'
    (tmp_path / "<b>.csv").write_text(f"score,outcome,land\n0.8,1,{cell}\n0.3,0,KR\n")
    run("report", tmp_path / "<b>.csv", "--by", "land", "--html", tmp_path / "report.html")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("h1").startswith("<b>.csv")
    assert MARKUP in page.inner_text("main")
    assert (page.locator("svg").count(), page.locator("img, script").count()) == (2, 0)
    assert page.evaluate(FITS_THE_SCREEN)

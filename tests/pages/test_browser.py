"""The real service's page in real Chromium."""

import os
import subprocess
import sys
from pathlib import Path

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
    assert [each for each in complaints if "status of 40" not in each] == []
    assert all(url.startswith(("http://127.0.0.1:", "file:", "data:")) for url in requests)


def send(live, model, rows, *, centre=0, shift=0, **columns):
    draw = np.random.default_rng(0)
    logits = draw.normal(centre, 1.5, rows)
    live.send_columns(model=model, logit=logits, outcome=draw.random(rows) < expit(logits + shift), **columns)


def test_from_an_empty_service_to_a_drifting_model(service, page):
    live = service('[models.drifting]\nrefit = "off"')
    page.goto(live.url)
    assert "/v1/events" in page.inner_text("main")
    live.http.post("/v1/events", json={"model": "junk", "score": 7})
    page.reload()
    assert "must be a probability" in page.inner_text("#rejected")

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
    links = [link.get_attribute("href") for link in page.locator("#models tbody a").all()]
    page.click("tbody a")
    assert page.inner_text("h1") == "drifting"
    assert live.get("/v1/models/drifting")["reason"].lower() in page.inner_text(".verdict").lower()
    assert 'refit = "off"' in page.inner_text("#steering")
    assert f"{live.get('/v1/models/drifting')['error']['logit']:+.2f}" in page.inner_text(".tiles")
    page.click("nav >> text=last_10000")
    assert (page.inner_text("h1"), page.inner_text("[aria-current]")) == ("drifting", "last_10000")
    assert page.locator("[aria-label='Reliability diagram'] .raw .interval").count() == 10
    assert page.locator("[aria-label='Brier score over time'] .band").count() == 1
    brier = live.get("/v1/models/drifting/report", window="last_10000")["brier"]
    assert f"{brier:.3f}" in page.inner_text("tr:has-text('Brier score')")

    page.set_viewport_size({"width": 360, "height": 700})
    texts = {}
    for link in ["", *links]:
        assert page.goto(f"{live.url}/{link}").ok
        assert page.evaluate(FITS_THE_SCREEN), link
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
        texts[page.inner_text("h1")] = page.inner_text("main")
    assert f"land:{MARKUP}" in texts[f"{MARKUP} @ {MARKUP}"]
    assert "Class 2" in texts["classes"]
    assert "logit scale" in texts["rare"]
    assert "No labelled pairs" in texts["unlabelled"]


def paste(command, token):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "CALIBWATCH_TOKEN": token, "NO_PROXY": "127.0.0.1"}
    subprocess.run(["sh", "-ec", command], env=variables, check=True, capture_output=True)


def test_commands_work_when_pasted_and_links_lead_somewhere(service, page):
    live = service('refit = "approve"', ingest_token="ingest", admin_token="admin")
    page.clock.install()
    page.goto(live.url)
    paste(page.inner_text("pre >> nth=0"), "ingest")
    page.clock.fast_forward(11_000)
    page.click("#models a")
    assert "setting" not in page.inner_text("#verdict")

    name, shops = "-it's $HOME", [f"shop {at % 30}" for at in range(9000)]
    send(live, name, 8100, shift=1, model_version="old one", segments={"shop": shops[:8100]})
    send(live, name, 900, shift=1, model_version="old one", id=np.arange(900), segments={"shop": shops[:900]})
    live.send_columns(model=name, model_version="new", id=np.arange(900), score=np.full(900, 0.01))
    wait_until(lambda: any(each["awaiting_approval"] for each in live.get("/v1/models")["models"]))
    page.click(".brand")
    page.fill("[name=q]", "OLD")
    page.keyboard.press("Enter")
    page.wait_for_url("**q=OLD")
    page.click("#models a")
    assert "Version old one is better" in page.inner_text("#comparison")
    page.click("#segments >> text=Next")
    assert page.locator("#segments tbody a").count() == 5

    page.focus("#segments tbody a")
    command = page.inner_text("#steering pre >> nth=0")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#steering pre'))")
    paste(command, "admin")
    send(live, name, 30, model_version="old one", segments={"shop": shops[:30]})
    page.clock.fast_forward(11_000)
    page.wait_for_selector("#calibrators tr:has-text('v1'):has-text('Current')")
    assert page.evaluate("getSelection().toString()").strip() == command
    assert "301" in page.inner_text("#segments")

    segment = page.inner_text("#segments a:focus")
    page.keyboard.press("Enter")
    assert page.inner_text("#covered").startswith("301 pairs")
    page.fill("[name=to]", "2020-01-01")
    page.click("#period button")
    assert "No labelled pairs on these days" in page.inner_text("#diagrams")
    assert segment in page.inner_text("#segment")
    assert page.goto(f"{live.url}/?model=absent").status == 404
    assert "No model is called 'absent'" in page.inner_text("#error")
    assert page.goto(f"{live.url}/no/such/page").status == 404
    page.get_by_role("link", name="All models").click()
    assert page.url == f"{live.url}/?"
    assert page.goto(f"{live.url}/v1/nothing").json() == {"detail": "Not Found"}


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

"""The commands, against one real service."""

import csv
import json
import sys

import pytest

from calibwatch.cli import main
from calibwatch.cli.remote import Remote
from scenarios.programs import free_port, wait_until
from scenarios.service import Service
from tests.ops.traffic import drifting_pairs

TOKENS = {f"{role}_token": f"{role}-0123456789abcdef" for role in ("read", "ingest", "admin")}
PLATT = {"method": "platt", "params": {"a": 0.5, "b": -1.0}}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    service = Service(tmp_path_factory.mktemp("commands"), '[models.careful]\nrefit = "approve"', **TOKENS)
    try:
        yield service.start()
    finally:
        service.close()


@pytest.fixture
def run(running, monkeypatch, capsys):
    """Runs a command on a service without models. Returns what it printed, or with ``fails`` its error."""
    monkeypatch.setenv("CALIBWATCH_URL", running.url)
    monkeypatch.setenv("CALIBWATCH_TOKEN", TOKENS["admin_token"])
    monkeypatch.setenv("COLUMNS", "300")

    def command(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["calibwatch", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        printed, error = capsys.readouterr().out, end.value.code
        assert bool(error) == fails, error or printed
        return error or (json.loads(printed) if "--json" in arguments else printed)

    yield command
    monkeypatch.setenv("CALIBWATCH_TOKEN", TOKENS["admin_token"])
    for name in {each["model"] for each in running.get("/v1/models")["models"]}:
        command("delete", "--yes", "--", name)


@pytest.fixture
def platt_file(tmp_path):
    (tmp_path / "map.json").write_text(json.dumps(PLATT))
    return tmp_path / "map.json"


def test_a_fitted_map_is_registered_rolled_back_and_pinned(run, tmp_path):
    pairs = drifting_pairs(0, 2000)
    rows = map("{},{}".format, pairs["score"], pairs["outcome"])
    (tmp_path / "pairs.csv").write_text("\n".join(["score,outcome", *rows]))
    run("fit", tmp_path / "pairs.csv", "--method", "platt", "--out", tmp_path / "map.json")
    fitted = json.loads((tmp_path / "map.json").read_text())

    assert "Serving version 1: platt a=" in run("register", tmp_path / "map.json", "fraud")
    assert run("rollback") == "Serving version 2: identity\n"
    pinned = run("pin", "--to", 1, "--json")
    assert (pinned["version"], pinned["params"], pinned["pinned"]) == (3, fitted["params"], True)
    assert "3 platt, pinned" in run("status")
    assert not run("unpin", "--json")["pinned"]
    assert run("rollback", "--to", 0, "--json")["method"] == "identity"
    assert "99" in run("rollback", "--to", 99, fails=True)
    table = run("versions")
    assert "4 (current)" in table
    assert fitted["reason"] in table


def test_a_drift_is_explained_and_its_refit_approved(run, running):
    running.send_columns(model="careful", **drifting_pairs(3000, 12_000))
    wait_until(lambda: any(each["awaiting_approval"] for each in run("status", "--json")["models"]))
    status = run("status", "careful", "--json")
    assert (status["state"], status["calibrator_version"]) == ("drifting", 0)
    assert status["reason"] in run("status")
    assert "Awaiting approval" in run("status", "careful")
    incident = run("incidents", "--json")["incidents"][0]
    assert incident["reason"] in run("incidents")
    assert "Serving version 1" in run("approve")
    assert run("decisions", "--json")["decisions"][-1]["reason"] in run("decisions")
    assert "approv" in run("approve", fails=True)


def test_refit_replaces_a_bad_map_only_when_there_is_data(run, running, platt_file):
    run("register", platt_file, "fraud")
    assert run("refit", fails=True).startswith("calibwatch: ")
    run("pin")
    running.send_columns(model="fraud", **drifting_pairs(5000, 0))
    wait_until(lambda: run("status", "fraud", "--json")["judged"] > 4000)
    run("unpin")
    assert run("refit", "--json")["source"] == "refit"


def test_the_model_may_be_left_out_only_when_there_is_one(run, platt_file):
    assert "No models yet" in run("status")
    assert "no models yet" in run("versions", fails=True)
    for version in ("v1", "v2"):
        run("register", platt_file, "a", "--model-version", version)
    assert "v2" in run("rollback", fails=True)
    assert run("rollback", "--model-version", "v2", "--json")["version"] == 2
    run("register", platt_file, "b")
    assert "'a', 'b'" in run("rollback", fails=True)
    assert "'c'" in run("status", "c", fails=True)


def test_delete_needs_confirming_and_can_take_one_version(run, platt_file):
    for version in ("v1", "v2"):
        run("register", platt_file, "a", "--model-version", version)
    assert "--yes" in run("delete", "a", fails=True)
    run("delete", "a", "--model-version", "v1", "--yes")
    assert [each["model_version"] for each in run("status", "--json")["models"]] == ["v2"]


@pytest.mark.parametrize("name", ["[bold]x[/red] :smile:", "a/calibrator", "../a", "50%2F?a=1#b", "사기"])
def test_a_name_stays_text(run, platt_file, name):
    run("register", platt_file, name, "--reason", "[/b]\x1b[2J")
    assert run("status", name, "--json")["model"] == name
    assert name in run("status")
    assert r"[/b]\u001b[2J" in run("versions", name)


def test_dead_letters_show_the_event_and_the_reason(run, running):
    running.http.post("/v1/events", json=[{"model": "fraud", "id": "[/x]", "score": 1.5}])
    (letter,) = wait_until(lambda: run("dead-letters", "--limit", 1, "--json")["dead_letters"])
    table = run("dead-letters")
    assert letter["reason"] in table
    assert "[/x]" in table


def test_each_mistake_gets_one_line_that_names_it(run, platt_file, tmp_path):
    assert "start `calibwatch serve`" in run("status", "--url", f"http://127.0.0.1:{free_port()}", fails=True)
    assert "must look like" in run("status", "--url", "localhost:8750", fails=True)
    assert "CALIBWATCH_TOKEN" in run("register", platt_file, "a", "--token", TOKENS["read_token"], fails=True)
    assert "cannot read" in run("register", tmp_path / "absent.json", "a", fails=True)
    assert "empty" in run("delete", "", "--yes", fails=True)
    assert "model name" in run("status", "..", fails=True)
    platt_file.write_text("[1]")
    assert "cannot read" in run("register", platt_file, "a", fails=True)
    platt_file.write_text('{"method": "magic", "params": {}}')
    assert "magic" in run("register", platt_file, "a", fails=True)


def test_a_partial_list_of_models_is_never_taken_for_the_whole(run, running, platt_file, monkeypatch):
    run("register", platt_file, "a")
    partial = running.get("/v1/models") | {"complete": False}
    with monkeypatch.context() as patch:
        patch.setattr(Remote, "request", lambda *_, **__: partial)
        assert "name the model" in run("rollback", fails=True)
        assert "may be missing" in run("status")


def test_measures_of_the_predictions_of_some_days(run, running):
    days = {"2026-09-30T23:59:59Z": 0.9, "2026-10-01T00:00:00Z": 0.2, "2026-10-31T12:00:00Z": 0.4}
    running.send(
        [{"timestamp": at, "score": p, "outcome": 0, "segments": {"p": str(p)}} for at, p in days.items()]
    )
    october = ("measures", "--from", "2026-10-01", "--to", "2026-11-01")
    report = run(*october, "--json")
    assert (report["n"], report["brier"]) == (2, pytest.approx(0.1))
    assert "2026-10-01 00:00:00Z to 2026-11-01 00:00:00Z" in run(*october)
    assert run(*october, "--segment", "p:0.4", "--view", "served", "--json")["brier"] == pytest.approx(0.16)
    assert (run("measures", "--to", "2026-10-01", "--json")["n"], run("measures", "--json")["n"]) == (1, 3)
    assert "Brier" not in run("measures", "--from", "2030-01-01")
    segments = running.get("/v1/models/default/segments", **{"from": "2026-10-01"})["segments"]
    assert [each["n"] for each in segments] == [0, 1, 1]
    assert "either window" in run(*october, "--window", "24h", fails=True)
    assert "later than from" in run("measures", "--from", "2026-10-01", "--to", "2026-10-01", fails=True)


def test_settings_and_the_audit_log_from_the_command_line(run, running, tmp_path):
    model, reason = "=audited", '=HYPERLINK("x"), in\ntwo lines, für 감사'
    running.send([{"model": model, "id": 7, "score": 0.5}])
    assert "0.5" in run("prediction", 7, model)
    run("settings", model, "--set", "tolerance=0.1", "--set", 'windows=["1h"]', "--reason", reason)
    settings = run("settings", model, "--reset", "tolerance", "--json")["settings"]
    assert (settings["tolerance"]["value"], settings["windows"]["value"]) == (0.05, ["1h"])
    assert "tolerance: " in run("settings", model, "--set", "tolerance=lots", fails=True)
    assert "no map is waiting" in run("reject", model, "--reason", "why not", fails=True)
    run("delete", model, "--yes", "--reason", "retired")
    assert "tolerance from 0.05 to 0.1" in run("audit", model)
    assert run("audit", model, "--as", "jsonl", "--to", "2020-01-01") == ""

    entries = [json.loads(line) for line in run("audit", model, "--as", "jsonl").splitlines()]
    assert [(each["action"], each["reason"], each["details"]["result"]) for each in entries[-2:]] == [
        ("reject", "why not", "refused"),
        ("delete", "retired", "done"),
    ]
    run("audit", model, "--out", tmp_path / "log.csv")
    with (tmp_path / "log.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [json.loads(row["details"]) for row in rows] == [each["details"] for each in entries]
    assert (rows[0]["model"], rows[0]["actor"], rows[0]["reason"]) == (f"'{model}", "admin", f"'{reason}")

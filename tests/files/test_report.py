import json
import random
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import brier_score_loss

from calibwatch.files import Problems, ReadOptions
from calibwatch.files.audit.pairs import read_pairs


@pytest.fixture
def report(run, save):
    def as_json(content, *options):
        result = run("report", save(content), "--json", *options)
        assert result.code == 0, result.err
        return json.loads(result.out)

    return as_json


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("score,outcome\n0,0\n0,1\n.05,0\n.95,1", [], {"ece": 0.25, "mce": 0.316667, "brier": 0.25125}),
        ("score,outcome\n25%,0\n30%,1\n35%,0", [], {"ece": 0.2}),
        ("score,outcome\n.8,true\n.3,false\n.6,true", [], {"brier": 0.096667}),
        ("score,outcome\n.8,fraud\n.3,ok\n.6,fraud", ["--classes", "ok,fraud"], {"brier": 0.096667}),
        ("score,outcome\n.2,0\n.7,\n.9,1", [], {"brier": 0.025, "n": 2, "unlabelled": 1}),
        ("logit,outcome\n.2,0\n.8,1\n-2,0\n3,1", [], {"brier": 0.103723}),
        ("logit,outcome\n800,0\n-800,0", [], {"brier": 0.5, "certain_and_wrong": 1}),
        ("timestamp,score,outcome\n5,.9,1\n5,.2,0\n5,.6,0", [], {"n": 3, "brier": 0.136667}),
        ("p0,p1,p2,outcome\n.7,.2,.1,0", [], {"brier": 0.14}),
        ("score,outcome,w\n.5,1,3\n1,1,1", ["--weight", "w"], {"brier": 0.1875}),
        ('{"score":0.5,"outcome":1}\n{"logit":0,"outcome":1}', [], {"brier": 0.25, "n": 2}),
    ],
)
def test_worked_examples(report, content, options, expected):
    result = report(content, *options)
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_bad_rows_are_shown_by_line_and_the_rest_is_used(run, save):
    result = run("report", save("score,outcome\n" + "0.5,1\n" * 9998 + "NaN,1\n\x1b[2J,1\n"), "--json")
    assert json.loads(result.out)["n"] == 9998
    assert "2 bad rows" in result.err
    assert "line 10000: score NaN" in result.err
    assert r"line 10001: score '\x1b[2J'" in result.err


def test_a_file_without_outcomes_says_how_to_name_them(run, save):
    result = run("report", save("score,label\n0.5,1\n"))
    assert (result.code, "--outcome" in result.err) == (1, True)


def test_standard_input_through_a_real_process_loads_no_server():
    command = [sys.executable, "-X", "importtime", "-m", "calibwatch", "report", "-", "--json"]
    done = subprocess.run(command, input="score,outcome\n0.8,1\n", capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["brier"] == pytest.approx(0.04)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "polars" in imported
    assert not imported & {"numba", "river", "fastapi", "redis"}


@pytest.mark.parametrize("seed", range(5))
def test_the_join_matches_one_event_at_a_time(save, seed):
    draw = random.Random(seed)
    events = []
    for _ in range(400):
        event = {"id": draw.randrange(150), "timestamp": draw.randrange(50), "model": draw.choice("ab")}
        kind = draw.choice(["prediction", "outcome", "pair", "pair without id"])
        if kind != "outcome":
            event |= {"score": draw.random(), "model_version": draw.choice("12")}
        if kind != "prediction":
            event["outcome"] = draw.randrange(2)
        events.append(event | {"id": None} if kind == "pair without id" else event)

    scores, outcomes = {}, {}
    for place, event in enumerate(sorted(events, key=lambda event: event["timestamp"])):
        key = event["model"], f"row {place}" if event["id"] is None else event["id"]
        if event.get("model_version") == "1" and event["model"] == "a":
            scores.setdefault(key, event["score"])
        if "outcome" in event:
            outcomes[key] = event["outcome"]

    pairs = read_pairs([save("\n".join(map(json.dumps, events)))], ReadOptions(), Problems(), only="a@1")
    expected = sorted((score, outcomes[key]) for key, score in scores.items() if key in outcomes)
    assert sorted(zip(pairs.predictions["scores"], pairs.outcomes, strict=True)) == expected
    assert pairs.unlabelled.sum() == len(scores) - len(expected)


def test_what_the_join_leaves_out_is_told(run, save, report):
    content = "id,score,outcome\na,0.8,\na,0.8,\na,,1\nb,,0\nc,0.5,\nd,0.5,\nd,,5\ne,0.5,0\n"
    result = run("report", save(content))
    assert "2 predictions with outcomes" in result.out
    assert "repeat an id, counted once: 1" in result.out
    assert "no outcome, left out: 1" in result.out
    assert "line 5: it has no score, and no prediction has its id" in result.err
    assert "line 7: its outcome is not a class from 0 to 1" in result.err
    assert report("id,score,outcome\nuser,0.8,1\nuser,0.3,0\n", "--id", "")["n"] == 2


def test_models_and_versions_are_never_pooled_unasked(run, save, report):
    content = "model,model_version,id,score,outcome\nm,1,a,0.9,\nm,2,a,0.6,\nm,,a,,1\n"
    for options in ([], ["--by", "model"], ["--only", "m"]):
        assert "2 models or model versions (m@1, m@2)" in run("report", save(content), *options).err
    assert "not among its models: m@1, m@2" in run("report", save(content), "--only", "x").err
    assert report(content, "--only", "m@2")["brier"] == pytest.approx(0.16)
    segments = report(content, "--by", "model_version")["segments"]
    assert {name: each["brier"] for name, each in segments.items()} == pytest.approx({"1": 0.01, "2": 0.16})


def test_each_segment_has_its_own_figures(report):
    draw = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "score": draw.random(600),
            "outcome": draw.integers(0, 2, 600),
            "weight": draw.uniform(0.5, 3, 600),
            "Country": [f"c{n % 12}" if n % 13 else None for n in range(600)],
        }
    )
    segments = report(table.write_csv(), "--by", "country")["segments"]
    assert len(segments) == 13
    for (name,), rows in table.group_by("Country"):
        expected = brier_score_loss(rows["outcome"], rows["score"], sample_weight=rows["weight"])
        assert segments[name or "(none)"]["brier"] == pytest.approx(expected)


def test_too_many_segments_are_refused(run, save):
    content = "id,score,outcome\n" + "".join(f"{n},0.5,1\n" for n in range(1001))
    assert "more than 1,000 different values" in run("report", save(content), "--by", "id").err


def test_the_input_is_never_overwritten(run, save):
    path = save("score,outcome\n0.5,1\n")
    assert run("report", path, "--html", path).code == 1
    assert path.read_text() == "score,outcome\n0.5,1\n"


def simulated(truth, rows=20_000, centre=0):
    draw = np.random.default_rng(1)
    logits = draw.normal(centre, 1.5, rows)
    return pl.DataFrame({"score": expit(logits), "outcome": draw.random(rows) < expit(truth(logits))})


@pytest.mark.parametrize(
    ("table", "headline"),
    [
        (simulated(lambda z: z), "No sign of miscalibration"),
        (simulated(lambda z: z, centre=-6), "No sign of miscalibration"),
        (simulated(lambda z: z, rows=20), "Too little to tell"),
        (simulated(lambda z: z - 0.3), "Miscalibrated: too high."),
        (simulated(lambda z: z + 0.8, centre=-6), "Miscalibrated: too low."),
        (simulated(lambda z: z * 0.7), "Miscalibrated: overconfident."),
        (simulated(lambda z: z * 1.4), "Miscalibrated: underconfident."),
        (simulated(lambda z: -z), "The ranking is reversed"),
    ],
)
def test_the_summary_gives_the_direction(run, save, table, headline):
    assert run("report", save(table.write_csv())).out.splitlines()[2].startswith(headline)


def test_the_summary_names_the_segment_and_the_class_at_fault(run, save):
    parts = {"sound": simulated(lambda z: z), "[red]off": simulated(lambda z: z - 1, rows=1000)}
    table = pl.concat(part.with_columns(group=pl.lit(name)) for name, part in parts.items())
    *_, off, sound = run("report", save(table.write_csv()), "--by", "group").out.splitlines()
    assert (off.split()[0], "too high" in off, "too" in sound) == ("[red]off", True, False)

    draw = np.random.default_rng(2)
    logits = draw.normal(size=(5000, 3))
    outcomes = np.array(["cat", "dog", "fox"])[(logits + draw.gumbel(size=logits.shape)).argmax(axis=1)]
    scores = pl.DataFrame(softmax(logits + np.array([0, 0.5, 0]), axis=1), ["p0", "p1", "p2"])
    path = save(scores.with_columns(outcome=outcomes).write_csv())
    assert "- Class dog gets 4" in run("report", path, "--classes", "cat,dog,fox").out


def test_real_files_give_the_reference_values(run, shared_data):
    expected = json.loads((shared_data / "expected.json").read_text())
    original = ["--score", "prob1", "--outcome", "prob1_outcome", "--time", "date", "--by", "season"]
    nba = json.loads(run("report", shared_data / "nba_games_original.csv", "--json", *original).out)
    checks = [(nba, expected["nba_538.csv"]["overall"])]
    checks += [(nba["segments"][name], each) for name, each in expected["nba_538.csv"]["segments"].items()]
    for name in expected.keys() - {"_meta"}:
        checks.append(
            (json.loads(run("report", shared_data / name, "--json").out), expected[name]["overall"])
        )
    for result, reference in checks:
        brier = reference.get("brier", reference.get("brier_summed"))
        figures = [result["n"], result["brier"], result["log_loss"]]
        assert figures == pytest.approx([reference["n"], brier, reference["log_loss"]], abs=1e-6)
    assert "No sign of miscalibration" in run("report", shared_data / "mlb_538.csv.gz").out

"""One sound model in the layouts of other tools: each gives that model, or stops with the cause."""

import json
import uuid
import zipfile

import numpy as np
import polars as pl
import pytest

from calibwatch.errors import CalibwatchError
from calibwatch.files.ids import look_rounded, respelled
from scenarios.programs import wait_until
from tests.intake.test_spellings import OTHERS, SAME

DRAW = np.random.default_rng(0)
P = DRAW.beta(1.2, 2, 400).round(4)
Y = (DRAW.random(400) < P).astype(int)
BRIER = pytest.approx(np.mean((P - Y) ** 2))
SOUND = pl.DataFrame({"score": P, "outcome": Y})
WORDS = np.array(["no", "yes"])
BIG_IDS = [1_700_000_000_000_000_000 + int(each) for each in DRAW.integers(0, 10**15, 400)]
UUIDS = [uuid.uuid5(uuid.NAMESPACE_OID, str(number)) for number in range(400)]
VECTORS = pl.DataFrame(
    {"label": Y * 1.0, "probability": [{"type": 1, "values": [1 - p, p]} for p in P.tolist()]}
)


def csv(**columns):
    return pl.DataFrame(columns).write_csv()


def workbook(path, sheets):
    """The least that makes an xlsx."""
    space = "http://schemas.openxmlformats.org"
    relation = f"{space}/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as book:
        names = "".join(f'<sheet name="{name}" sheetId="1" r:id="{name}"/>' for name in sheets)
        links = "".join(
            f'<Relationship Id="{n}" Type="{relation}/worksheet" Target="worksheets/{n}.xml"/>'
            for n in sheets
        )
        main = f'<Relationship Id="b" Type="{relation}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{relation}"><sheets>{names}</sheets></workbook>'
        )
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            cells = (
                "".join(f'<c t="{"str" if type(v) is str else "n"}"><v>{v}</v></c>' for v in row)
                for row in rows
            )
            body = "".join(f"<row>{each}</row>" for each in cells)
            book.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{body}</sheetData></worksheet>"
            )
    return path


LAYOUTS = {
    "positive class first": (
        [csv(**{".pred_yes": P, ".pred_no": 1 - P, "churn": WORDS[Y]})],
        "--score .pred_yes,.pred_no --outcome churn",
    ),
    "numbered the other way": ([csv(proba_1=P, proba_0=1 - P, outcome=Y)], "--score proba_1,proba_0"),
    "columns against declared classes": (
        [csv(**{"P(fraud)": P, "P(ok)": 1 - P, "outcome": np.array(["ok", "fraud"])[Y]})],
        "--score P(fraud),P(ok) --classes ok,fraud",
    ),
    "labels only in the columns' names": (
        [csv(pred_Class2=1 - P, pred_Class1=P, outcome=np.array(["Class2", "Class1"])[Y])],
        "--score pred_Class2,pred_Class1",
    ),
    **{
        f"{yes} before {no}": ([csv(**{yes: P, no: 1 - P, "outcome": outcomes})], f"--score {yes},{no}")
        for yes, no, outcomes in [
            ("prob_pos", "prob_neg", Y),
            ("p_spam", "p_not_spam", Y),
            ("Positive", "Negative", np.array(["NEGATIVE", "POSITIVE"])[Y]),
            ("p_1", "p_-1", 2 * Y - 1),
        ]
    },
    "two columns": ([csv(p0=1 - P, p1=P, outcome=Y)], ""),
    "two logits": ([csv(logit0=np.log(1 - P), logit1=np.log(P), outcome=Y)], ""),
    "one-hot": ([csv(score=P, y_yes=Y, y_no=1 - Y)], "--outcome y_yes,y_no"),
    "one-hot list": ([json.dumps([{"score": p, "outcome": [1 - y, y]} for p, y in SOUND.rows()])], ""),
    "predicted label": (
        [csv(Label=WORDS[(P > 0.5) * 1], Score=np.maximum(P, 1 - P), outcome=WORDS[Y])],
        "--predicted Label",
    ),
    "a feature called weight": ([csv(weight=P * 100 + 1, score=P, outcome=Y)], "--weight="),
    "nested JSON": ([VECTORS.write_ndjson()], "--score probability.values --outcome label"),
    "JSON in a cell": (
        [VECTORS.with_columns(pl.col("probability").struct.json_encode()).write_csv()],
        "--score probability.values[1] --outcome label",
    ),
    "two spellings of an id": (
        [
            csv(id=[str(each) for each in UUIDS], score=P),
            csv(id=[each.hex.upper() for each in UUIDS], outcome=Y),
        ],
        "",
    ),
    "two files with names of their own": (
        [csv(tx=BIG_IDS, p=P), csv(order=BIG_IDS[::-1], bad=Y[::-1])],
        "--id tx --score p --map file1:id=order --outcome bad",
    ),
    "a file for each outcome": (
        [csv(id=range(400), score=P), *(csv(id=np.flatnonzero(each == Y) * 1.0) for each in (0, 1))],
        "--set file1:outcome=0 --set file2:outcome=1",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gives_the_sound_model(run, save, layout):
    contents, options = LAYOUTS[layout]
    arguments = [*(save(each, f"file{at}") for at, each in enumerate(contents)), *options.split()]
    result = run("report", *arguments, "--json")
    assert result.code == 0, result.err
    report = json.loads(result.out)
    assert (report["n"], report["brier"], report["base_rate"]) == (400, BRIER, pytest.approx(Y.mean()))
    assert json.loads(run("replay", *arguments, "--json").out)["models"]["default"]["raw"]["brier"] == BRIER
    fits = [run("fit", *each, "--method", "platt").out for each in (arguments, [save(SOUND.write_csv())])]
    assert json.loads(fits[0])["params"] == pytest.approx(json.loads(fits[1])["params"])


def test_send_gives_the_sound_model_a_version_and_the_classes_that_it_found(run, save, service):
    live = service('[models.named]\nclasses = ["Class1", "Class2"]')
    for name in ("positive class first", "predicted label"):
        (content,), options = LAYOUTS[name]
        run("send", save(content), *options.split(), "--model-version", name, "--url", live.url)
        wait_until(
            lambda name=name: live.get("/v1/models/default/report", model_version=name)["brier"] == BRIER
        )
    (content,), options = LAYOUTS["labels only in the columns' names"]
    refused = run("send", save(content), *options.split(), "--model-name", "named", "--url", live.url)
    assert (refused.code, "in that order" in refused.err) == (1, True)


def test_parquet_folders_and_workbooks(run, tmp_path):
    VECTORS.write_parquet(tmp_path / "nested")
    SOUND.write_parquet(tmp_path / "hive", partition_by="outcome")
    for at, part in enumerate(SOUND.iter_slices(150)):
        (tmp_path / "parts").mkdir(exist_ok=True)
        part.write_csv(tmp_path / "parts" / f"part-{at}")
    for folder in ("hive", "parts"):
        (tmp_path / folder / "_SUCCESS").touch()
        (tmp_path / folder / ".part-0.crc").write_text("crc")
    rows = [("Scores of May",), SOUND.columns, *SOUND.rows()]
    workbook(tmp_path / "book", {"notes": [("hello",)], "May": rows, "empty": []})
    workbook(tmp_path / "sheets", {"April": rows[:9], "May": rows})
    nested = "nested --outcome label --score probability"
    for command in ("hive", "parts", "book", "sheets --sheet May", f"{nested}.values", f"{nested}.values.1"):
        name, *options = command.split()
        result = run("report", tmp_path / name, *options, "--json")
        assert result.code == 0, result.err
        assert json.loads(result.out)["brier"] == BRIER
    for command, cause in (
        ("sheets", "--sheet"),
        (nested, "probability.values"),
        (f"{nested}.p", "no row has"),
    ):
        name, *options = command.split()
        assert cause in run("report", tmp_path / name, *options).err


def test_k_classes_go_by_their_columns_names(read):
    options = {"score": ("p_fox", "p_cat", "p_dog")}
    hot = read(
        "p_cat,p_dog,p_fox,cat,dog,fox\n.7,.2,.1,1,0,0\n.1,.1,.8,0,0,0\n", **options, outcome="cat,dog,fox"
    )
    assert hot.rows == [{"scores": [0.1, 0.7, 0.2], "outcome": 1}, {"scores": [0.8, 0.1, 0.1]}]
    declared = read("p_cat,p_dog,p_fox,outcome\n.7,.2,.1,cat\n", **options, classes=("cat", "dog", "fox"))
    assert declared.rows == [{"scores": [0.7, 0.2, 0.1], "outcome": 0}]
    top = read("score,guess,outcome\n.9,cat,Cat\n.4,dog,fox\n.6,fox,\n", predicted="guess")
    assert [row.get("outcome") for row in top.rows] == [1, 0, None]


def replaced(values, where, text):
    return np.where(where, text, values.astype(str))


MISLEADING = {
    "predicted label": (
        csv(Label=(P > 0.5) * 1, score=np.maximum(P, 1 - P), outcome=Y),
        "--predicted 'Label'",
    ),
    "predicted label, by any name": (
        csv(label=np.array(["LABEL_0", "LABEL_1"])[(P > 0.5) * 1], score=np.maximum(P, 1 - P), outcome=Y),
        "--predicted 'label'",
    ),
    "a note with a comma on positives": (
        csv(score=P, outcome=Y, note=np.where(Y & (P > 0.4), "late, disputed", "")).replace('"', ""),
        "more cells",
    ),
    "censored": (csv(score=replaced(P, P < 0.15, "<0.15"), outcome=Y), "no random sample"),
    "censored, with outcomes elsewhere": (csv(id=range(400), score=replaced(P, P > 0.8, ">0.8")), "bounds"),
    "scores withheld": (csv(score=replaced(P, P < 0.15, "low"), outcome=Y), "mean outcome"),
    "outcomes withheld": (csv(score=P, outcome=replaced(Y, P > 0.7, "blocked")), "mean score"),
    "ids in full": (csv(id=[f"{float(each):.0f}" for each in BIG_IDS], outcome=Y), "lost digits"),
    "ids as JavaScript prints them": (
        csv(id=[np.format_float_positional(float(each), trim="-") for each in BIG_IDS], outcome=Y),
        "lost digits",
    ),
    "ids of a spreadsheet": (csv(id=[each // 10**4 * 10**4 for each in BIG_IDS], outcome=Y), "lost digits"),
}


@pytest.mark.parametrize("kind", MISLEADING)
def test_a_misleading_file_stops_unless_taken_as_it_is(read, kind):
    content, cause = MISLEADING[kind]
    with pytest.raises(CalibwatchError, match=f"{cause}.*--as-is"):
        read(content)
    assert len(read(content, as_is=True).rows) > 250


WITHHELD = replaced(P, P < 0.15, "")
MISLEADING_ONCE_JOINED = {
    "blank scores": ([csv(id=range(400), score=WITHHELD, outcome=Y)], "no random sample"),
    "NaN scores": (
        [csv(id=range(400), score=np.where(P < 0.15, np.nan, P)), csv(id=range(400), outcome=Y)],
        "no random sample",
    ),
    "only positives": ([csv(score=P, outcome=replaced(Y, Y == 0, ""))], "If none means 0"),
}


@pytest.mark.parametrize("kind", MISLEADING_ONCE_JOINED)
def test_pairs_that_are_a_biased_part_of_the_rows_stop(run, save, kind):
    contents, cause = MISLEADING_ONCE_JOINED[kind]
    files = [save(each, f"file{at}") for at, each in enumerate(contents)]
    for result in (run("report", *files), run("fit", *files)):
        assert (result.code, cause in result.err) == (1, True)
    assert run("report", *files, "--as-is").code == 0


def test_a_list_of_positives_may_cover_more_than_the_predictions(run, save):
    files = save(csv(id=range(400), score=P), "a"), save(csv(id=[*np.flatnonzero(Y), *range(400, 500)]), "b")
    result = run("report", *files, "--set", "a:outcome=0", "--set", "b:outcome=1", "--json")
    assert json.loads(result.out)["brier"] == BRIER


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (csv(score=P, outcome=Y, weight=WORDS[Y]), "--weight ''"),
        (csv(p0=P, p1=P[::-1], outcome=Y), "a model each"),
        (json.dumps([{"score": [p], "outcome": y} for p, y in SOUND.rows()]), "--score out.0"),
    ],
    ids=["weight", "heads", "list"],
)
def test_a_column_that_means_something_else_stops_with_the_way_out(read, content, advice):
    with pytest.raises(CalibwatchError, match=advice):
        read(content)


def test_parquet_parts_may_differ_in_their_columns_and_hold_ids_as_decimals(run, save, tmp_path):
    ids = pl.Series([int(float(each)) for each in BIG_IDS[:3]] + BIG_IDS[3:])
    labels = pl.DataFrame({"id": ids.cast(pl.Decimal(38, 9)), "outcome": Y})
    (folder := tmp_path / "labels").mkdir()
    labels[:200].write_parquet(folder / "a.parquet")
    labels[200:].select(pl.lit(1).alias("added"), "outcome", "id").write_parquet(folder / "b.parquet")
    report = json.loads(run("report", save(csv(id=ids, score=P)), folder, "--json").out)
    assert (report["n"], report["brier"]) == (400, BRIER)


@pytest.mark.parametrize(
    "written",
    [
        "Mon, 25 Mar 2024 12:00:00 GMT",
        "Monday, March 25, 2024 12:00 PM",
        "2024-03-25T13:00+01:00[Europe/Paris]",
        "2024-03-25T12:00:00Z[UTC]",
        "2024-03-25 21:00:00.000 +0900 KST",
    ],
)
def test_times_as_http_java_and_go_print_them(read, written):
    assert read(csv(score=[0.5], timestamp=[written])).rows[0]["timestamp"] == 1711368000


@pytest.mark.parametrize("notation", ["{!r}", "{:.5E}", "{:.1f}", "{:.18e}"])
def test_ids_in_the_notation_of_a_float_stop(read, notation):
    with pytest.raises(CalibwatchError, match="lost digits"):
        read(csv(id=[notation.format(float(each)) for each in BIG_IDS], outcome=Y))


def test_sound_files_that_resemble_misleading_ones_go_on(read):
    for step in (1, 100, 1000, 4096, 10**6):  # clock readings, and snowflakes
        assert not look_rounded(pl.Series([str(each // step * step) for each in BIG_IDS]))
    for seed in range(20):
        at_random = np.random.default_rng(seed).random(400) < 0.02 * seed
        assert read(csv(score=replaced(P, at_random, "#ERR"), outcome=Y)).bad_count == at_random.sum()
    right = (P > 0.5) == Y
    assert "below 0.5" not in read(csv(pred=(P > 0.5) * 1, score=np.maximum(P, 1 - P), outcome=right)).notes


def test_a_report_spells_ids_as_the_service_does():
    groups = [*SAME, *([each] for each in OTHERS)]
    spelled = [set(respelled(pl.Series([str(each) for each in group]))) for group in groups]
    assert [len(each) for each in spelled] == [1] * len(groups)
    assert len(set().union(*spelled)) == len(groups)


@pytest.mark.parametrize("command", ["report", "fit", "replay"])
def test_every_command_says_how_it_read_the_file(run, save, command):
    lands = ["Korea", "KOREA", "Korea.", "Peru"] * 100
    path = save(csv(Weight=P + 1, score=P, outcome=Y, ts=range(400), land=lands))
    said = run(command, path, "--segment", "land").err
    for part in (
        "weight from 'Weight'",
        "--weight ''",
        "pass --time 'ts'",
        "'KOREA' and 'Korea' and 'Korea.'",
    ):
        assert part in said


def test_outcomes_that_find_no_prediction_are_the_cause(run, save):
    result = run("report", save("id,score\ntx-1,0.5\n", "a"), save("id,outcome\n1,1\n", "b"))
    assert (result.code, "has the id '1'" in result.err, "b, line 2" in result.err) == (1, True, True)
    assert "not among the files" in run("report", save("score\n1"), "--map", "typo.csv:id=x").err


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(read):
    result = read('note,score,outcome\na,.1,0\n"big,.2,1\nb,.3,0\nc,.4,1\n5",.5,0\n"one\ntwo, three",.6,1\n')
    assert [row["score"] for row in result.rows] == [0.1, 0.3, 0.4, 0.5, 0.6]
    assert result.bad == {3: "the quotes do not match (the next is on line 6)"}
    assert read('score,note\n.1,5" disk\n.2,x\n.3,3" disk\n').lines == [2, 3, 4]

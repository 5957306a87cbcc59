"""However a file was saved, it gives the rows of the clean one."""

import csv
import gzip
import io
import json
import random
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
import pytest

from calibwatch.errors import CalibwatchError
from calibwatch.files import Problems, ReadOptions, read_events, records, tables

CLEAN = "id,score,outcome\n007,0.25,1\nb,0.5,0\nc,0.875,\n"
ROWS = [
    {"id": "007", "score": 0.25, "outcome": 1},
    {"id": "b", "score": 0.5, "outcome": 0},
    {"id": "c", "score": 0.875},
]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def parquet(table):
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()


SAVED = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'id,score,outcome\n007,"0,25",1\nb,"0,5",0\nc,"0,875",\n',
    "header case and spaces": CLEAN.replace("id,score,outcome", " ID ,Score, OUTCOME "),
    "spaces before quotes": 'id, score, outcome\n "007", "0.25", 1\nb, 0.5, 0\nc, 0.875, \n',
    "title": "Scores, May 2024\n\n" + CLEAN,
    "title that names a field": "Outcome,churn in 30 days\nModel,v2\n" + CLEAN,
    "title above semicolons": "Export, May\nby me, today\n" + CLEAN.replace(",", ";").replace(".", ","),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\nb", "\n\n  \n,,\nb") + "\n\n",
    "separator at line ends": CLEAN.replace("\n", ",\n"),
    "other columns": 'note,outcome,id,score\n"two\nlines",1,007,0.25\n5" disk,0,b,0.5\n,,c,0.875\n',
    "words and percentages": "id,score,outcome\n007,25%,TRUE\nb,50 %,false\nc,8.75E-1,NA\n",
    "whole numbers with a point": "id,score,outcome\n007,.25,1.0\nb,\uff10.\uff15,0.0\nc,0.875,NaN\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON Lines": JSON_LINES,
    "JSON Lines with a mark and blanks": "\ufeff\n" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "JSON Lines of mixed types": JSON_LINES.replace(": 1}", ": true}").replace("0.5", '"0.5"'),
    "JSON Lines with NaN": JSON_LINES.replace("{", '{"age": NaN, '),
    "JSON array": json.dumps(ROWS),
    "indented JSON array": json.dumps(ROWS, indent=1),
    "R's row names": '"id" "score" "outcome"\n"1" "007" 0.25 1\n"2" "b" 0.5 0\n"3" "c" 0.875 NA\n',
    "row names and commas": "id,score,outcome\n0,007,0.25,1\n1,b,0.5,0\n2,c,0.875,\n",
    "gzipped JSON Lines": gzip.compress(JSON_LINES.encode()),
    "Parquet": parquet(pl.DataFrame(ROWS)),
    "Parquet of narrow types": parquet(pl.DataFrame(ROWS).cast({"score": pl.Float32, "outcome": pl.Boolean})),
    "gzipped Parquet": gzip.compress(parquet(pl.DataFrame(ROWS))),
}


@pytest.mark.parametrize("how", SAVED)
def test_gives_the_clean_files_rows(read, how):
    result = read(SAVED[how])
    assert (result.rows, result.bad) == (ROWS, {})


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_not_guessed(read, encoding):
    content = "id,score\nZoë,0.5\n".encode(encoding)
    with pytest.raises(CalibwatchError, match="--encoding"):
        read(content)
    assert read(content, encoding=encoding).rows == [{"id": "Zoë", "score": 0.5}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        (json.dumps(ROWS)[:-9], "not valid JSON"),
        ("// exported\n" + json.dumps(ROWS), "no comments"),
        (b"PK\x03\x04 of something else", "no workbook"),
        (gzip.compress(CLEAN.encode())[:-12], "cannot read"),
        (parquet(pl.DataFrame(ROWS))[:-20], "cannot read"),
        ("Title\nprob,won\n0.5,1\n", "--score or --logit. The columns are: prob, won"),
        ('{"prob": 0.5, "won": 1}', "--score or --logit. The columns are: prob, won"),
        ("score,Score,outcome\n0.1,0.2,1\n", "two columns are called 'score'"),
        ("p0,p1,p3,outcome\n0.1,0.2,0.7,1\n", "no column 'p2'"),
        (json.dumps({"score": 0.5, "segments": dict.fromkeys(range(65), "x")}), "64 kinds of segment"),
    ],
    ids=range(11),
)
def test_an_unusable_file_gets_its_cause(read, content, message):
    with pytest.raises(CalibwatchError, match=message):
        read(content)


def test_a_missing_file_gets_its_cause():
    with pytest.raises(CalibwatchError, match=r"cannot read nowhere\.csv: No such file"):
        list(read_events(Path("nowhere.csv"), ReadOptions(), Problems()))


def test_broken_rows_cost_only_themselves(read):
    result = read('Title\nscore,outcome\n0.1,1\n0,2,1\n"0.3,1\n0.4,0\n')
    assert result.lines == [3, 6]
    assert "more cells than the header's 2" in result.bad[4]
    assert "quotes" in result.bad[5]


def test_json_lines_cut_mid_line_lose_only_that_line(read):
    result = read('re": 0.5}\n' + JSON_LINES)
    assert (result.rows, list(result.bad)) == (ROWS, [1])


def test_broken_json_lines_cost_only_themselves(read):
    deep = '{"a":' * 50_000
    result = read(f'{{"score":0.1}}\n{{"score":\n[1]\n{deep}\n{{"score":0.2,"segments":3}}\n{{"score":0.3}}')
    assert (result.lines, sorted(result.bad)) == ([1, 6], [2, 3, 4, 5])


@pytest.mark.parametrize("seed", range(6))
def test_rows_and_line_numbers_do_not_depend_on_where_blocks_end(read, monkeypatch, seed):
    monkeypatch.setattr(tables, "BLOCK_CHARACTERS", 300)
    draw = random.Random(seed)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=draw.choice(",;\t"), lineterminator="\n")
    writer.writerow(["id", "note", "score"])
    rows, lines = [], []
    for number in range(200):
        text.write("\n" * (draw.random() < 0.05))
        lines.append(text.getvalue().count("\n") + 1)
        odd = "".join(draw.choices('ab ,;\t"\né', k=3)) if draw.random() < 0.1 else ""
        rows.append({"id": f"{number}{odd}x", "score": draw.random()})
        writer.writerow([rows[-1]["id"], odd, rows[-1]["score"]])
    result = read(text.getvalue())
    assert len(result.chunks) > 5
    assert (result.rows, result.lines, result.bad) == (rows, lines, {})


def test_json_keys_may_first_appear_late(read, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_CHARACTERS", 100)
    events = [{"id": n, "won": 1} for n in range(20)] + [{"id": "7", "prob": 0.5, "segments": {"a": 1}}]
    content = "\n".join(map(json.dumps, events))
    result = read(content, score=("prob",), outcome="won")
    assert (result.rows[7], result.rows[20]) == (
        {"id": "7", "outcome": 1},
        {"id": "7", "score": 0.5, "segments.a": "1"},
    )
    with pytest.raises(CalibwatchError, match="no column 'porb', which --score names"):
        read(content, score=("porb",), outcome="won")


def test_a_named_column_may_hold_lists(read):
    for content in ('{"p": [0.75, 0.25]}', 'p\n"[0.75 0.25]"', parquet(pl.DataFrame({"p": [[0.75, 0.25]]}))):
        assert read(content, score=("p",)).rows == [{"scores": [0.75, 0.25]}]


def test_json_of_several_shapes_gives_a_chunk_for_each(read):
    events = [{"score": 0.5}, {"scores": [0.5, 0.25, 0.25]}, {"id": "a", "outcome": 2}, {"logits": [3, -1]}]
    result = read("\n".join(map(json.dumps, events)))
    assert result.rows == events
    assert [chunk.dtypes[-2] for chunk in result.chunks] == [
        pl.Float64,
        pl.Array(pl.Float64, 3),
        pl.Array(pl.Float64, 2),
    ]


@pytest.mark.parametrize("time", [datetime(2024, 3, 4, tzinfo=UTC), date(2024, 3, 4), 1709510400000])
def test_parquet_keeps_its_types(read, time):
    table = pl.DataFrame(
        {"id": [7.0], "scores": [[0.75, 0.25]], "timestamp": [time], "segments": [{"country": "KR"}]}
    )
    assert read(parquet(table)).rows == [
        {"id": "7", "scores": [0.75, 0.25], "timestamp": 1709510400, "segments.country": "KR"}
    ]

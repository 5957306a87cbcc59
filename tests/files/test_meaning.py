"""What cells mean, and what is refused as ambiguous."""

import io
import uuid
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from calibwatch.errors import CalibwatchError

NOON = datetime(2024, 3, 25, 12, tzinfo=UTC).timestamp()
MIDNIGHT = NOON - 12 * 3600
TIMES = {
    "2024-03-25T12:00:00Z": NOON,
    "2024-03-25T21:00:00+09:00": NOON,
    "2024-03-25 07:00:00-0500": NOON,
    "2024-03-25 14:00:00+02": NOON,
    "2024-03-25T12:00:00.250": NOON + 0.25,
    "2024-03-25 12:00:00 UTC": NOON,
    "2024/03/25 12:00": NOON,
    "2024-03-25": MIDNIGHT,
    "25.03.2024 12:00": NOON,
    "25/3/24": MIDNIGHT,
    "25-03-2024 12:00:00": NOON,
    "25-Mar-24": MIDNIGHT,
    "25 Mar 2024": MIDNIGHT,
    "25-Mar-2024 12:00:00": NOON,
    "March 25, 2024": MIDNIGHT,
    "1711368000": NOON,
    "1711368000.5": NOON + 0.5,
    "1711368000250": NOON + 0.25,
    "1711368000000000000": NOON,
}


def times(read, *cells, **options):
    result = read("score,timestamp\n" + "".join(f'0.5,"{cell}"\n' for cell in cells), **options)
    assert result.bad == {}
    return [row.get("timestamp") for row in result.rows]


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        *TIMES.items(),
        ("3/25/2024 12:00 PM", NOON),
        ("20240325", MIDNIGHT),
        ("202403251200", NOON),
        ("20240325120000", NOON),
        ("45376.5", NOON),
    ],
)
def test_times(read, cell, seconds):
    assert times(read, cell) == [seconds]


def test_one_column_may_mix_ways_to_write_a_time(read):
    assert times(read, *TIMES, "", "NA") == [*TIMES.values(), None, None]


def test_day_and_month_are_never_guessed(read):
    march, april = (datetime(2024, *day, tzinfo=UTC).timestamp() for day in ((3, 4), (4, 3)))
    with pytest.raises(CalibwatchError, match=r"'03/04/2024' could be .* --day-first or --month-first"):
        times(read, "03/04/2024", "05/06/2024")
    with pytest.raises(CalibwatchError, match="mix day-first and month-first"):
        times(read, "25/03/2024", "03/25/2024")
    assert times(read, "03/04/2024", day_first=True) == [april]
    assert times(read, "03/04/2024", day_first=False) == [march]
    assert times(read, "03/04/2024", "25/03/2024") == [april, MIDNIGHT]
    assert times(read, "03/04/2024", "03/25/2024") == [march, MIDNIGHT]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,NaN,1,,", "not a finite number"),
        ("a,1.0001,1,,", "score 1.0001 is not between 0 and 1"),
        ("a,#DIV/0!,1,,", "score '#DIV/0!' is not a number"),
        ("a,0.5,0.5,,", "outcome '0.5' is not"),
        ("a,0.5,2,,", "outcome 2 is not a class from 0 to 1"),
        ("a,0.5,1,2024-02-30,", "timestamp '2024-02-30' is not a date"),
        ("a,0.5,1,inf,", "timestamp 'inf' is not a date"),
        ("a,0.5,1,,-1", "weight -1.0 is not a number above 0"),
        ("a,,,,", "neither a score nor an outcome"),
        (",,1,,", "no id"),
    ],
)
def test_a_bad_row_is_set_aside_alone(read, row, cause):
    result = read(f"id,score,outcome,timestamp,weight\nx,0.1,0,1,1\n{row}\ny,0.9,1,2,1\n")
    assert (result.lines, result.bad_count) == ([2, 4], 1)
    assert cause in result.bad[3]


def test_every_bad_row_is_counted_and_few_are_kept(read):
    result = read("score\n" + "0.5\n0.5\nx\n" * 500)
    assert (result.bad_count, list(result.bad)) == (500, list(range(4, 32, 3)))


@pytest.mark.parametrize(
    ("content", "option", "meant", "first"),
    [
        ("score\n83\n0.5\n30\n12\n", "--percent", {"percent": True}, {"score": 0.83}),
        ("score\n-2\n0.5\n3\n-1\n", "--logit", {"logit": ("score",)}, {"logit": -2}),
        ("score,timestamp\n.5,25-03-24\n", "--day-first", {"day_first": True}, {"timestamp": MIDNIGHT}),
        ("score,timestamp\n.5,noon\n.5,one\n.5,two\n.5,1\n", "--time", {"time": ""}, {"score": 0.5}),
        ("score,id\n.5,1.23457E+15\n", "--id", {"id": ""}, {"score": 0.5}),
        (
            "p0,p1,p2,outcome\n" + ".5,.3,.2,1\n.5,.3,.2,2\n.5,.3,.2,3\n" * 2,
            "--classes",
            {"classes": ("1", "2", "3")},
            {"outcome": 0},
        ),
        ("score,logit\n0.5,0\n", "--score or --logit", {"score": ("score",)}, {"score": 0.5}),
        ("score,outcome\n.8,Fraud\n.3,ok\n", "--classes", {"classes": ("ok", "fraud")}, {"outcome": 1}),
        (
            "score,outcome\n.8,-1\n.3,-1\n" + ".5,1\n" * 9,
            "--classes",
            {"classes": ("-1", "1")},
            {"outcome": 0},
        ),
        ("score,outcome\n.8,2\n.3,2\n" + ".5,1\n" * 9, "--classes", {"classes": ("1", "2")}, {"outcome": 1}),
    ],
)
def test_a_misunderstood_column_stops_the_file(read, content, option, meant, first):
    with pytest.raises(CalibwatchError, match=option):
        read(content)
    result = read(content, **meant)
    assert result.bad == {}
    assert first.items() <= result.rows[0].items()


@pytest.mark.parametrize("day", ["20240325", "45376"])
def test_a_zero_among_dates_costs_only_its_row(read, day):
    result = read(f"score,timestamp\n0.5,{day}\n0.5,0\n0.5,{day}\n")
    assert ([row["timestamp"] for row in result.rows], list(result.bad)) == ([MIDNIGHT] * 2, [3])


def test_ids_and_labels_as_data_frames_write_them(read):
    result = read("id,score,outcome\n7.0,0.5,-1.0\nNA,0.5,1.0\n7.5,0.5,1\n", classes=("-1", "1"))
    assert [(row.get("id"), row["outcome"]) for row in result.rows] == [("7", 0), (None, 1), ("7.5", 1)]
    assert read("score,outcome\n0.5,1\n", classes=("no", "yes")).rows[0]["outcome"] == 1


def test_parquet_uuids_and_narrow_floats_read_as_they_print(read):
    grid, ids = np.arange(10_001) / 10_000, [uuid.uuid5(uuid.NAMESPACE_OID, str(n)) for n in range(10_001)]
    for kind, values in (("score", grid), ("scores", np.column_stack([grid, grid[::-1]]))):
        file = io.BytesIO()
        pl.DataFrame({"id": [each.bytes for each in ids], kind: values.astype("f4")}).write_parquet(file)
        rows = read(file.getvalue()).rows
        assert [(row["id"], row[kind]) for row in rows] == list(
            zip(map(str, ids), values.tolist(), strict=True)
        )


def test_percentages_land_on_the_same_floats_as_fractions(read):
    whole = range(101)
    for suffix, percent in (("%", False), ("", True), ("%", True)):
        result = read("score\n" + "".join(f"{n}{suffix}\n" for n in whole), percent=percent)
        assert [row["score"] for row in result.rows] == [n / 100 for n in whole]


def test_each_model_may_have_labels_of_its_own(read):
    content = "model,score,outcome\na,0.5,x\nb,0.5,x\nc,0.5,1\n"
    result = read(content, classes_by_model={"a": ("x", "y"), "b": ("y", "x")})
    assert [row["outcome"] for row in result.rows] == [0, 1, 1]


@pytest.mark.parametrize(
    ("row", "weight"),
    [("0.5;1,234", 1234), ("0,5;1,234", 1.234), ("0,5;1.234,5", 1234.5), ("0.5;1.234", 1.234)],
)
def test_a_weight_takes_its_decimal_mark_from_the_scores(read, row, weight):
    assert read(f"score;weight\n{row}\n").rows == [{"score": 0.5, "weight": weight}]


def test_classes_come_in_numeric_order_and_must_sum_to_one(read):
    header = ",".join(sorted(f"p{k}" for k in range(11)))
    result = read(f"{header},outcome\n0,0,1{',0' * 8},10\n0.5{',0' * 10},1\n1{',' * 10},1\n")
    assert result.rows == [{"scores": [0] * 10 + [1], "outcome": 10}]
    assert "sum to 0.5" in result.bad[3]
    assert "missing" in result.bad[4]


def test_named_columns_replace_the_usual_ones(read):
    options = {"score": ("Home Win", "away"), "id": "game", "model": "by", "segments": ("Region",)}
    result = read("id,game,by,home_win,away,region\n1,g,elo,0.75,0.25,NA\n", **options)
    assert result.rows == [{"id": "g", "model": "elo", "scores": [0.75, 0.25], "segments.Region": "NA"}]


def test_one_set_of_options_serves_a_file_of_predictions_and_one_of_outcomes(read):
    options = {"score": ("prob",), "outcome": "won", "segments": ("land",), "one_of_several": True}
    assert read("id,prob,land\na,0.5,KR\n", **options).rows == [
        {"id": "a", "score": 0.5, "segments.land": "KR"}
    ]
    assert read("id,won\na,1\n", **options).rows == [{"id": "a", "outcome": 1}]
    with pytest.raises(CalibwatchError, match="no column 'land'"):
        read("id,prob\na,0.5\n", **options)


def test_an_accent_typed_two_ways_is_one_segment(read):
    result = read("score,segments.city\n0.5,Bogot\u00e1\n0.5, Bogota\u0301\n")
    assert result.rows[0] == result.rows[1]


CELLS = st.sampled_from(["", "0", "1", "0.5", "1e999", "-0", "[1,0]", "[]", "3/4/24", "99999999999999999999"])


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    kind=st.sampled_from(["score", "logit", "scores", "logits"]),
    rows=st.lists(st.lists(CELLS | st.text("01.,-%e/: [x", max_size=6), min_size=5, max_size=5), max_size=6),
)
def test_any_cells_give_rows_or_a_plain_refusal(read, kind, rows):
    lines = "".join(f"id{number};{';'.join(row)}\n" for number, row in enumerate(rows))
    try:
        result = read(f"id;{kind};outcome;timestamp;weight;expects_outcome\n{lines}")
    except CalibwatchError as error:
        assert " --" in str(error)  # noqa: PT017
    else:
        assert len(result.rows) + result.bad_count == len(rows)

"""Files that do not fit in memory give what they would if they did."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from calibwatch.errors import CalibwatchError
from calibwatch.files import Problems, ReadOptions, ordering, spool
from calibwatch.files.ordering import as_it_happened, dated, read_table
from calibwatch.files.spool import Sorted, Spool


@pytest.fixture
def little_memory(monkeypatch):
    def shrink():
        sizes = {"RUN_BYTES": 2000, "PIECES_A_RUN": 4, "IN_MEMORY_BYTES": 1, "HASHES_AT_ONCE": 500}
        for name, size in sizes.items():
            monkeypatch.setattr(spool, name, size)
        read = ordering.read_events
        monkeypatch.setattr(ordering, "read_events", lambda *given: spool.slices(read(*given), 300))

    return shrink


@pytest.mark.parametrize("distinct", [1, 7, 10_000])
def test_merging_runs_is_a_stable_sort(little_memory, distinct):
    little_memory()
    random = np.random.default_rng(distinct)
    keys = np.where(random.random(2000) < 0.1, np.nan, random.integers(distinct, size=2000))
    table = pl.DataFrame({"key": keys}, nan_to_null=True).with_row_index()
    rows, runs = Sorted(pl.col("key")), [*table.iter_slices(230)]
    for number, run in enumerate(runs):
        rows.add(run, rank=number % 2)
    expected = pl.concat(runs[::2] + runs[1::2]).sort("key", nulls_last=True, maintain_order=True)
    assert_frame_equal(pl.concat(rows), expected)
    assert_frame_equal(pl.concat(rows), expected)


def test_a_log_in_many_runs_gives_the_same_events_and_notes(tmp_path, little_memory):
    """It has repeats, pairs without ids, undated outcomes, and an end that lacks its slow positives."""
    random, size = np.random.default_rng(0), 3000
    times, outcomes = 1.7e9 + np.arange(size) // 3, random.integers(2, size=size)
    pairs = pl.DataFrame(
        {
            "model": random.choice(["a", "b"], size),
            "id": [None if row % 5 == 0 else str(row % 2900) for row in range(size)],
            "score": random.random(size),
            "outcome": outcomes,
            "timestamp": times,
            "outcome_timestamp": times + np.where(outcomes, random.integers(200, 300, size), 1),
        }
    )
    pairs = pairs.filter(pl.col("outcome_timestamp") <= times[-1]).sample(fraction=1, shuffle=True, seed=0)
    paths = [tmp_path / "pairs.csv", tmp_path / "outcomes.csv"]
    pairs.write_csv(paths[0])
    pairs.drop_nulls("id").select("model", "id", "outcome")[::4].write_csv(paths[1])

    def read():
        problems = Problems()
        table = read_table(paths, ReadOptions(), problems)
        return len(table), pl.concat(dated(as_it_happened(table, problems))), problems.notes

    parts, events, notes = read()
    little_memory()
    more_parts, *again = read()
    assert (parts, more_parts > 10, notes) == (1, True, again[1])
    assert_frame_equal(events, again[0])
    assert sum("repeat an id" in note or "are left out" in note for note in notes) == 2


def test_a_temporary_folder_that_takes_nothing_is_named(little_memory, monkeypatch, tmp_path):
    little_memory()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(CalibwatchError, match=r"absent.*set TMPDIR"):
        Spool([pl.DataFrame({"a": [1]})])

"""The declared format against the working state, and the converter between them."""

from typing import Annotated, ClassVar, Literal

import msgspec
import numpy as np
import pytest

from calib_core.arrays import Records
from calibwatch.engine.join.checkpoint import Block
from calibwatch.engine.partition import PartitionHead
from calibwatch.engine.records import Events, Record
from calibwatch.engine.windows.buckets import Bucket
from calibwatch.formats.codec import decode
from calibwatch.formats.convert import SchemaError, carried, carried_records, converter
from calibwatch.formats.kinds import kind_of
from calibwatch.formats.saved import ModelHead
from calibwatch.formats.schema import Array, Stored
from calibwatch.worker.published import Published
from scenarios.engine import Engine


@pytest.mark.parametrize("working", [Record, PartitionHead, Published, ModelHead, Block, Bucket])
def test_every_working_field_has_its_stored_counterpart(working):
    """If this fails, give the field a line in formats/v2/ and one in formats/upgrade/."""
    stored = kind_of(working).stored
    assert converter(working, stored) is not converter(stored, working)


def test_events_and_ids_are_not_copied_on_their_way():
    engine = Engine()
    engine.send([{"id": 1, "score": 0.5}])
    (block,) = engine.model().ledger.save().values()
    stored = converter(Block, kind_of(Block).stored)(block)
    assert np.shares_memory(stored.columns.rows, block.columns.rows)
    record = decode(engine.log[0], Record)
    stored = converter(Events, kind_of(Record).stored)(record)
    assert np.shares_memory(stored.batch.events, record.batch.events)


STORED = np.dtype([("line", "u1"), ("count", "<i8")])


def stored_as(working):
    class Head(Stored):
        renamed: ClassVar = {"lines": "progress"}
        lines: Annotated[Records, Array(STORED, "n", working=np.dtype(working), renamed={"line": "number"})]
        mode: Literal["on", "off"]

    return Head


def working_with(**fields):
    return msgspec.defstruct(
        "Head", list(({"progress": Records, "mode": Literal["on", "off"]} | fields).items())
    )


@pytest.mark.parametrize("order", [1, -1])
def test_renaming_or_reordering_working_fields_changes_nothing_that_is_stored(order):
    dtype = [("number", "u1"), ("count", "<i8")][::order]
    stored, working, records = stored_as(dtype), working_with(), np.zeros(2, dtype)
    records["number"], records["count"] = [1, 2], [30, 40]
    written = converter(working, stored)(working(records, "on"))
    assert (written.lines.dtype, written.lines.tolist()) == (STORED, [(1, 30), (2, 40)])
    back = converter(stored, working)(written)
    assert (back.progress.dtype, back.progress.tolist(), back.mode) == (dtype, records.tolist(), "on")
    assert np.shares_memory(back.progress, records) == (order == 1)


@pytest.mark.parametrize(
    ("record", "fields", "complaint"),
    [
        ([("count", "<i8")], {"extra": int}, "Head lacks these fields of .*Head: extra"),
        ([("count", "<i8"), ("extra", "u1")], {}, "the stored record lacks .* working record: extra"),
        ([], {}, "the working record lacks .* stored record: count"),
        ([("count", "<f8")], {}, "count: float64 cannot become int64"),
        ([("count", "<i8")], {"mode": Literal["on", "off", "new"]}, "Head.mode: .*'new'.* cannot become"),
    ],
)
def test_what_would_be_lost_is_named(record, fields, complaint):
    with pytest.raises(SchemaError, match=complaint):
        converter(working_with(**fields), stored_as([("number", "u1"), *record]))


def test_an_upgrade_must_say_what_a_new_field_holds():
    class Old(Stored):
        kept: int
        dropped: int

    class New(Stored):
        kept: int
        added: int

    assert carried(Old(1, 2), New, added=3) == New(1, 3)
    with pytest.raises(SchemaError, match="lacks added"):
        carried(Old(1, 2), New)
    old, wider = np.array([(1, 30)], STORED), np.dtype([("added", "<f8"), ("count", "<i8")])
    assert carried_records(old, wider, added=0.5).tolist() == [(0.5, 30)]
    with pytest.raises(SchemaError, match="lacks added"):
        carried_records(old, wider)

"""The audit logs of all partitions as one, in pages. Any worker reads them from the store."""

import heapq
import re
from collections.abc import Iterator
from itertools import islice

import msgspec

from calibwatch.audit.log import LANES, Row, stored_head, stored_rows
from calibwatch.errors import CalibwatchError
from calibwatch.store.base import Store
from calibwatch.views.plain import View

# A page ends early at either, so that no request takes long or holds much.
ROWS_SEARCHED, PAGE_BYTES = 200_000, 4 << 20
_ID = re.compile(r"([0-9]{1,4})-([0-9]{1,18})")


def page(store: Store, after: str, limit: int, model: str | None) -> View:
    """A cursor has the last id seen of each partition, so an entry that is committed late is not missed."""
    seen, entries, size = _parse(after), [], 0
    rows = heapq.merge(
        *(_rows(store, partition, seen.get(partition, 0)) for partition in range(store.partitions))
    )
    for _, partition, (number, _, own_model, text) in islice(rows, ROWS_SEARCHED):
        seen[partition] = number
        if model is None or own_model in (model, None):
            entries.append(msgspec.Raw(text))
            size += len(text)
            if len(entries) == limit or size > PAGE_BYTES:
                break
    cursor = ".".join(f"{partition}-{number}" for partition, number in sorted(seen.items()))
    return {"entries": entries, "next": cursor if next(rows, None) else None, "cursor": cursor}


def _rows(store: Store, partition: int, after: int) -> Iterator[tuple[float, int, Row]]:
    if head := stored_head(store, partition):
        for row in heapq.merge(*(stored_rows(store, partition, head, lane, after) for lane in LANES)):
            yield row[1], partition, row


def _parse(cursor: str) -> dict[int, int]:
    ids = [_ID.fullmatch(each) for each in cursor.split(".") if cursor]
    if not all(ids):
        raise CalibwatchError("after: expected the `next` or `cursor` of an earlier page")
    return {int(each[1]): int(each[2]) for each in ids if each}

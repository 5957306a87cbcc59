"""The way into the log for every source of events."""

import os
import time
from collections import Counter
from itertools import compress, islice

import numpy as np
from xxhash import xxh3_128_digest

from calib_core.arrays import Ints
from calibwatch.engine.records import DeadLetter, Events, HistoryPart, Record, partition_of
from calibwatch.intake.batch import REJECTED, first_appearances
from calibwatch.intake.schema import Columns
from calibwatch.intake.validate import Checked, Rejection, Rules, event_text, models_full_reason, validate
from calibwatch.settings import Settings
from calibwatch.worker.worker import Worker

LETTERS_PER_MESSAGE = 100
PASSING_KINDS = ("timestamp", "limit", "shape")
_UNORDERED = np.empty(0, np.int64)


def request_key(idempotency_key: str | None, body: bytes) -> bytes:
    """A key counts as repeated only with the same body, so a careless one loses nothing."""
    return xxh3_128_digest(idempotency_key.encode() + xxh3_128_digest(body)) if idempotency_key else b""


class Ingest:
    def __init__(self, worker: Worker, settings: Settings) -> None:
        self._worker, self._settings = worker, settings

    def submit_request(self, columns: Columns, body: bytes, idempotency_key: str | None) -> Checked:
        return self.submit_requests(columns, [columns.size], [request_key(idempotency_key, body)])

    def submit_requests(self, columns: Columns, sizes: list[int], keys: list[bytes]) -> Checked:
        """``columns`` has their events end to end."""
        if len(keys) == 1:
            return self._submit(columns, "http", keys[0] or os.urandom(16), "", _UNORDERED)
        return self._submit(columns, "http", os.urandom(16), "", _UNORDERED, shared_by=(sizes, keys))

    def submit_ordered(self, columns: Columns, source: str, origin: str, positions: Ints) -> Checked:
        return self._submit(columns, source, b"", origin, positions)

    def submit_history(self, columns: Columns, part: HistoryPart, first_row: int) -> Checked:
        """Each model takes a row once, by its number, so a repeated request needs no key."""
        return self._submit(columns, "http", os.urandom(16), "", first_row + np.arange(columns.size), part)

    def _submit(
        self,
        columns: Columns,
        source: str,
        key: bytes,
        origin: str,
        positions: Ints,
        history: HistoryPart | None = None,
        shared_by: tuple[list[int], list[bytes]] | None = None,
    ) -> Checked:
        worker, settings, now = self._worker, self._settings, time.time()
        catalog = worker.catalog
        rules = Rules(
            worker.intake_policies.current(),
            settings.max_models,
            settings.max_clock_skew,
            catalog.widths,
            len(catalog.spare),
            catalog.look_up,
        )
        checked = batch, rejections = validate(columns, rules, now)
        if not len(batch):
            return checked
        models, places = batch.names["model"], batch.events["model"].astype(np.intp)
        letters = {
            index: DeadLetter(now, models[places[index]] or None, why.reason, event_text(columns, index))
            for index, why in islice(rejections.items(), LETTERS_PER_MESSAGE)
        }
        partitions = np.array([partition_of(name, worker.log.partitions) for name in models])
        may_pass = np.zeros(len(batch), bool)
        may_pass[[index for index, why in rejections.items() if why.kind in PASSING_KINDS]] = True
        records: list[tuple[int, Record]] = []
        for partition, indexes, own in batch.grouped(partitions[places]):
            if own is not batch:
                own.drop_unused_names()
            own_letters = [
                (int(indexes.searchsorted(index)), letter)
                for index, letter in letters.items()
                if partitions[places[index]] == partition
            ]
            retryable = np.packbits(may_pass[indexes]).tobytes().rstrip(b"\0")
            own_positions = positions[indexes] if len(positions) else positions
            record = Events(
                now, own, own_letters, key, retryable, origin, own_positions, [*columns.warnings], history
            )
            if shared_by:
                record.requests = _requests_in(indexes, *shared_by)
            records.append((partition, record))
        worker.log.append(records)

        if not all(map(catalog.widths.get, models)):
            accepted = np.bincount(places[batch.events["flags"] & REJECTED == 0], minlength=len(models))
            widths = dict.fromkeys(compress(models, accepted), 0)
            scored = batch.events["width"].nonzero()[0]
            for first, place in first_appearances(places[scored], len(models)):
                widths[models[place]] = int(batch.events["width"][scored[first]])
            for name, width in widths.items():
                catalog.expect(name, width if worker.owner_of(name) else 0)
        worker.meters.ingested.labels(source).inc(len(batch) - len(rejections))
        worker.meters.count_rejected(Counter(why.kind for why in rejections.values()))
        if Rejection("limit", models_full_reason(settings.max_models)) in rejections.values():
            worker.problems.note_models_full(settings.max_models)
        return checked


def _requests_in(indexes: Ints, sizes: list[int], keys: list[bytes]) -> list[tuple[int, bytes]]:
    """How many of these events each request has, and its key, for those that have any."""
    own_sizes = np.bincount(np.cumsum(sizes).searchsorted(indexes, side="right"), minlength=len(keys))
    return [(size, key) for size, key in zip(own_sizes.tolist(), keys, strict=True) if size]

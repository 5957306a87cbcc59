"""Drops what a partition's log holds twice, after a retry or a source's redelivery."""

from itertools import islice
from operator import and_

import msgspec
import numpy as np

from calibwatch.engine.records import Events
from calibwatch.intake.batch import REJECTED

# More keys catch a later retry, and are written at every checkpoint. The oldest go some at a time.
KEYS_REMEMBERED, KEYS_DROPPED = 20_000, 1000


class Seen(msgspec.Struct):
    """``passed`` has the last position taken from each ordered origin; ``keys`` the latest records' keys."""

    passed: dict[str, int] = {}
    keys: dict[bytes, bytes] = {}

    def is_new(self, key: bytes) -> bool:
        return self._remember(key, b"") is None

    def new_in(self, record: Events) -> list[Events]:
        """What is left of a record without the events that were taken before."""
        if record.requests:
            return self._new_in_shared(record)
        if record.origin:
            return self._new_in_ordered(record)
        if not record.key or (untaken := self._remember(record.key, record.retryable)) is None:
            return [record]
        again = np.unpackbits(np.frombuffer(untaken, np.uint8), count=len(record.batch)) if untaken else 0
        places = np.flatnonzero(again & (record.batch.events["flags"] & REJECTED == 0))
        return [Events(record.at, record.batch.take(places))] if len(places) else []

    def _new_in_ordered(self, record: Events) -> list[Events]:
        first = int(np.searchsorted(record.positions, self.passed.get(record.origin, -1), side="right"))
        if first == len(record.batch):
            return []
        self.passed[record.origin] = int(record.positions[-1])
        (record.batch,) = record.batch.cut([first, len(record.batch)])
        record.letters = [(place, letter) for place, letter in record.letters if place >= first]
        return [record]

    def _new_in_shared(self, record: Events) -> list[Events]:
        """Its requests stay together, unless one has come before or has events that a retry would bring."""
        if not self.is_new(record.key):
            return []
        keys = [key for _, key in record.requests if key]
        if keys and (record.retryable or len(set(keys).difference(self.keys)) < len(keys)):
            return [part for request in record.apart() for part in self.new_in(request)]
        for key in keys:
            self._remember(key, b"")
        return [record]

    def _remember(self, key: bytes, retryable: bytes) -> bytes | None:
        """None for a new key; otherwise the mask of the events that are not yet taken under it."""
        before = self.keys.get(key)
        self.keys[key] = retryable if before is None else bytes(map(and_, before, retryable))
        if len(self.keys) > KEYS_REMEMBERED + KEYS_DROPPED:
            self.keys = dict(islice(self.keys.items(), KEYS_DROPPED, None))
        return before

"""Reads Redis streams, with a consumer group as the bookmark.

Entries are read with XRANGE from the group's position, which moves only on acknowledgement. Reading changes
nothing on the server, so no lost reply, crash or second reader can make anyone skip an entry, and there is no
list of pending ids to fill, replicate and clear.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from calibwatch.errors import UnavailableError
from calibwatch.sources import redis_scripts as scripts
from calibwatch.sources.base import POLL_BYTES, POLL_MESSAGES, Delivery
from calibwatch.store.redis_client import RedisClient

_IDLE_SECONDS = 0.025
# XRANGE is bounded only by a count. This many bound a reply when small entries give way to large ones.
_MOST_PER_REQUEST = 500
_SEQUENCE_BITS = 20
_TIME_BITS = 63 - _SEQUENCE_BITS

Message = bytes | dict[str, str]


@dataclass
class _Unacknowledged:
    history: str
    incarnation: str
    after_id: str
    last_id: str
    entries: int = 0


class RedisStreams:
    name = "redis"

    def __init__(self, url: str, streams: Sequence[str], owns: Callable[[str], bool]) -> None:
        self._client = RedisClient(url, as_text=True)
        self._streams = list(dict.fromkeys(streams))
        self._owns = owns
        self._polled: dict[str, _Unacknowledged] = {}
        self._request_sizes = dict.fromkeys(streams, 1)
        self._version_checked = False
        self._faults: dict[str, str] = {}

    def poll(self, timeout_seconds: float) -> list[Delivery]:
        deadline = time.monotonic() + timeout_seconds
        while not (deliveries := self._read_owned()) and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _IDLE_SECONDS))
        return deliveries

    def acknowledge(self) -> None:
        """If this fails, the next poll brings the entries again, and they are acknowledged then."""
        streams, self._polled = self._polled, {}
        for stream, polled in streams.items():
            span = (polled.after_id, polled.last_id, polled.entries)
            self._script(scripts.ACKNOWLEDGE, stream, polled.history, polled.incarnation, *span)

    def lag(self) -> int | None:
        lags = [self._script(scripts.LAG, stream) for stream in filter(self._owns, self._streams)]
        return None if None in lags else sum(lags)

    def fault(self) -> str | None:
        return next((fault for stream, fault in self._faults.items() if self._owns(stream)), None)

    def close(self) -> None:
        self._client.close()

    def _read_owned(self) -> list[Delivery]:
        """A stream that fails does not hold up the others; its error shows when they have nothing."""
        deliveries: list[Delivery] = []
        failure = None
        for stream in filter(self._owns, self._streams.copy()):
            try:
                deliveries += self._read(stream)
                self._faults.pop(stream, None)
            except UnavailableError as error:
                failure = UnavailableError(f"cannot read the stream {stream}: {error}")
                self._faults[stream] = str(failure)
                self._streams.remove(stream)
                self._streams.append(stream)
                break
        if failure and not deliveries:
            raise failure
        return deliveries

    def _read(self, stream: str) -> list[Delivery]:
        if not self._version_checked:
            self._client.describe(stream)
            self._version_checked = True
        history, incarnation, acknowledged_id, length = self._script(scripts.LOCATE, stream)
        polled = self._polled.get(stream)
        if not polled or (polled.history, polled.incarnation) != (history, incarnation):
            polled = _Unacknowledged(history, incarnation, acknowledged_id, acknowledged_id)
        ids, messages = self._fetch(stream, polled.last_id) if length else ([], [])
        # Entries of a stream that was replaced while they were fetched would go under the wrong origin.
        if not ids or self._script(scripts.LOCATE, stream)[:2] != [history, incarnation]:
            return []
        polled.last_id = ids[-1]
        polled.entries += len(ids)
        self._polled[stream] = polled
        return _deliveries(stream, f"redis/{stream}/{incarnation}", ids, messages)

    def _fetch(self, stream: str, after_id: str) -> tuple[list[str], list[Message]]:
        ids: list[str] = []
        messages: list[Message] = []
        room = POLL_BYTES
        while room > 0 and len(ids) < POLL_MESSAGES:
            wanted = self._request_sizes[stream]
            entries = self._client.run(stream, "XRANGE", stream, f"({after_id}", "+", "COUNT", wanted)
            if not entries:
                break
            new_ids, rows = zip(*entries, strict=True)
            text = "".join(map("".join, rows))
            fitting = POLL_BYTES // 2 * len(rows) // max(len(text), 1)
            self._request_sizes[stream] = max(1, min(fitting, 4 * len(rows), _MOST_PER_REQUEST))
            if len(text) > POLL_BYTES and len(rows) > 1:
                continue  # Ask again for fewer.
            ids += new_ids
            messages += _messages(rows, text)
            after_id = ids[-1]
            room -= len(text)
            if len(rows) < wanted:
                break
        return ids, messages

    def _script(self, script: str, stream: str, *arguments: str | int) -> Any:
        return self._client.run(stream, "EVAL", script, 1, stream, *arguments)


def _messages(rows: Sequence[list[str]], text: str) -> list[Message]:
    """Each row alternates names and values; ``text`` is all of them joined."""
    messages: list[Message] = []
    for row in rows:
        if row[0] == "json":
            messages.append(row[1].encode("utf-8", "surrogateescape"))
        else:
            each = iter(row)
            entry = dict(zip(each, each))  # noqa: B905 - the keyword slows the hottest line
            messages.append(entry["json"].encode("utf-8", "surrogateescape") if "json" in entry else entry)
    if _is_valid(text):
        return messages
    return [
        message if isinstance(message, bytes) or _is_valid("".join(row)) else _as_received(row)
        for message, row in zip(messages, rows, strict=True)
    ]


def _is_valid(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _as_received(row: list[str]) -> bytes:
    """One line that is not JSON, so that the entry is rejected once and kept as a dead letter."""
    return b"fields: " + b" ".join(" ".join(row).encode(errors="surrogateescape").split())


def _deliveries(stream: str, origin: str, ids: list[str], messages: list[Message]) -> list[Delivery]:
    """An id has 128 bits and a position 63. The rest, zero for the ids that Redis makes, joins the origin."""
    times, sequences = np.fromstring("-".join(ids), np.uint64, sep="-").reshape(-1, 2).T
    positions = ((times % (1 << _TIME_BITS)) << _SEQUENCE_BITS | sequences % (1 << _SEQUENCE_BITS)).tolist()
    high_times, high_sequences = times >> _TIME_BITS, sequences >> _SEQUENCE_BITS
    if not (high_times.any() or high_sequences.any()):
        return [Delivery(origin, positions, messages, stream)]
    deliveries, start = [], 0
    for (high_time, high_sequence), run in groupby(zip(high_times, high_sequences, strict=True)):
        end = start + len(list(run))
        suffix = f"/{high_time}-{high_sequence}" if high_time or high_sequence else ""
        deliveries.append(Delivery(origin + suffix, positions[start:end], messages[start:end], stream))
        start = end
    return deliveries

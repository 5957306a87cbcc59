"""Post the outbox's rows as column batches, in order, each until the service has answered for it."""

import random
import threading
import uuid
from collections.abc import Sequence
from typing import Any

import httpx
import msgspec
import numpy as np

from calibwatch.client.outbox import FIELDS, Outbox, Row

FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 10.0
LONGEST_RETRY_AFTER_SECONDS = 300.0

_MAY_BE_ONE_VALUE = ("model", "model_version", "calibrator_version", "offsets_applied")
_REFUSED_FOR_ITS_CONTENT = (400, 413, 422)


class _Rejection(msgspec.Struct):
    reason: str


class _Receipt(msgspec.Struct):
    accepted: int
    rejected: list[_Rejection]


def encode(rows: Sequence[Row]) -> bytes:
    body: dict[str, Any] = {}
    for field, column in zip(FIELDS, zip(*rows, strict=True), strict=True):
        if all(value is None for value in column):
            continue
        if field == "segments":
            names = {name: None for each in column if each for name in each}
            body[field] = {name: [each.get(name) if each else None for each in column] for name in names}
        elif field in _MAY_BE_ONE_VALUE and len(set(column)) == 1:
            body[field] = column[0]
        else:
            body[field] = column
    return msgspec.json.encode(body, enc_hook=np.ndarray.tolist)


class Sender:
    def __init__(self, http: httpx.Client, outbox: Outbox, stopping: threading.Event) -> None:
        self._http = http
        self._outbox = outbox
        self._stopping = stopping
        self._random = random.Random()  # Not the shared one, whose sequence the caller may have seeded.

    def run(self, linger_seconds: float) -> None:
        with self._http:
            while not self._stopping.is_set():
                if batch := self._outbox.take(linger_seconds):
                    self._outbox.settle(batch, self._deliver(batch.rows))

    def _deliver(self, rows: Sequence[Row]) -> int:
        """How many rows were rejected. A batch refused as a whole is halved to find the row at fault."""
        answer = self._post_until_answered(encode(rows))
        if isinstance(answer, _Receipt):
            if answer.rejected:
                self._outbox.note(f"rejected: {answer.rejected[0].reason}")
            return len(answer.rejected)
        if len(rows) == 1 or self._stopping.is_set():
            self._outbox.note(f"rejected: {answer}")
            return len(rows)
        half = len(rows) // 2
        return self._deliver(rows[:half]) + self._deliver(rows[half:])

    def _post_until_answered(self, body: bytes) -> _Receipt | str:
        """The receipt, or why the body was refused. Every try has one key, so the batch counts once.

        A wrong token or address is tried again too: it is not the events' fault, and may yet be mended.
        """
        headers = {"Content-Type": "application/json", "Idempotency-Key": uuid.uuid4().hex}
        backoff_seconds = FIRST_RETRY_SECONDS
        while True:
            asked_seconds = 0.0
            try:
                response = self._http.post("/v1/batches", content=body, headers=headers)
                return msgspec.json.decode(response.content, type=_Receipt)
            except httpx.HTTPError as error:
                problem = describe(error)
            except msgspec.DecodeError:
                problem = describe(response)
                if response.status_code in _REFUSED_FOR_ITS_CONTENT:
                    return problem
                asked_seconds = _retry_after_seconds(response)
            self._outbox.note(f"cannot send: {problem}")
            if self._stopping.wait(asked_seconds + backoff_seconds * self._random.uniform(0.5, 1)):
                return problem
            backoff_seconds = min(2 * backoff_seconds, LONGEST_RETRY_SECONDS)


def describe(failure: httpx.Response | Exception) -> str:
    if isinstance(failure, httpx.Response):
        return f"HTTP {failure.status_code} {failure.text[:400]}"
    return f"{type(failure).__name__}: {failure}"


def _retry_after_seconds(response: httpx.Response) -> float:
    header = response.headers.get("Retry-After", "")
    return min(float(header), LONGEST_RETRY_AFTER_SECONDS) if header.isdecimal() else 0.0

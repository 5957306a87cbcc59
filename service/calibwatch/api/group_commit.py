"""Small requests that come while others are being stored are checked and stored together.

Checking, encoding and syncing cost about as much for one event as for a hundred. Nobody waits for company: a
group is whoever came during the last commit, and each is answered only when its events are in the log.
"""

import asyncio
from bisect import bisect_right
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Any, NamedTuple

from calibwatch.intake.feeds import Feed, suspect_names
from calibwatch.intake.validate import Rejection
from calibwatch.worker.ingest import Ingest, request_key
from calibwatch.worker.log import Log

# A larger group shares its costs more widely, and keeps those behind it waiting longer.
GROUP_BYTES = 512 << 10
Receipt = tuple[int, dict[int, Rejection]]
"""How many events a request held, and those that were rejected."""


class _Waiting(NamedTuple):
    feed: Feed
    body: bytes
    idempotency_key: str | None
    receipt: asyncio.Future[Receipt]


class GroupCommit:
    """For the event loop alone."""

    def __init__(self, ingest: Ingest, log: Log) -> None:
        self._ingest, self._log = ingest, log
        self._waiting: deque[_Waiting] = deque()
        self._committing: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1)

    def submit(self, feed: Feed, body: bytes, idempotency_key: str | None) -> asyncio.Future[Receipt]:
        receipt: asyncio.Future[Receipt] = asyncio.Future()
        self._waiting.append(_Waiting(feed, body, idempotency_key, receipt))
        self._committing = self._committing or asyncio.create_task(self._commit_all())
        return receipt

    async def _commit_all(self) -> None:
        while self._waiting:
            group, size = [], 0
            while self._waiting and size < GROUP_BYTES:
                group.append(self._waiting.popleft())
                size += len(group[-1].body)
            results = await asyncio.wrap_future(self._thread.submit(self._commit, group))
            for waiting, result in results:
                if waiting.receipt.cancelled():
                    continue
                if isinstance(result, Exception):
                    waiting.receipt.set_exception(result)
                else:
                    waiting.receipt.set_result(result)
        self._committing = None

    def _commit(self, group: list[_Waiting]) -> list[tuple[_Waiting, Receipt | Exception]]:
        """A warning goes to every model in a record, so requests that may earn one are kept apart."""
        results: list[tuple[_Waiting, Receipt | Exception]] = []
        alike: defaultdict[object, list[tuple[_Waiting, list[Any]]]] = defaultdict(list)
        for waiting in group:
            try:
                events = waiting.feed.parse(waiting.body)
            except Exception as error:
                results.append((waiting, error))
            else:
                alike[waiting.feed, suspect_names(waiting.body)].append((waiting, events))
        for parsed in alike.values():
            try:
                results += zip([waiting for waiting, _ in parsed], self._store(parsed), strict=True)
            except Exception as error:
                results += [(waiting, error) for waiting, _ in parsed]
        return results

    def _store(self, parsed: list[tuple[_Waiting, list[Any]]]) -> list[Receipt]:
        self._log.require_room()
        first = parsed[0][0]
        columns = first.feed.columns_of([event for _, events in parsed for event in events], first.body)
        sizes = [len(events) for _, events in parsed]
        keys = [request_key(waiting.idempotency_key, waiting.body) for waiting, _ in parsed]
        rejections = self._ingest.submit_requests(columns, sizes, keys).rejections
        receipts: list[Receipt] = [(size, {}) for size in sizes]
        starts = [0, *accumulate(sizes)]
        for index, why in rejections.items():
            number = bisect_right(starts, index) - 1
            receipts[number][1][index - starts[number]] = why
        return receipts

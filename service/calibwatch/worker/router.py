"""Lets any worker answer anything, by passing a query on to the worker that owns its model."""

import contextlib
import time
from typing import Any

import httpx
import msgspec

from calibwatch.engine.codec import decode
from calibwatch.engine.records import partition_of
from calibwatch.errors import CalibwatchError, UnavailableError
from calibwatch.settings import Settings
from calibwatch.store.base import FencedError
from calibwatch.worker import queries
from calibwatch.worker.published import Published, published_key
from calibwatch.worker.queries import Order, Question, Survey
from calibwatch.worker.worker import Worker

PEER_PATH = "/internal/ask"
HANDOVER_SECONDS = 4
PEER_TIMEOUT = httpx.Timeout(10, connect=1)
Query = Question | Order | Survey


class NotHereError(UnavailableError):
    """The model's partition is between two owners."""


class Router:
    def __init__(self, worker: Worker, settings: Settings) -> None:
        self._worker = worker
        token = settings.admin_token
        headers = {"Authorization": f"Bearer {token.get_secret_value()}"} if token else {}
        self._peers = httpx.Client(headers=headers, timeout=PEER_TIMEOUT, trust_env=False)
        self._last_read: dict[str, Published] = {}

    def close(self) -> None:
        self._peers.close()

    def ask(self, query: Question | Order) -> bytes:
        deadline = time.monotonic() + HANDOVER_SECONDS
        while True:
            try:
                if self._worker.owner_of(query.model):
                    return self.ask_here(query)
                return self._ask_peer(self._owner_url(query.model), query)
            except NotHereError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def ask_here(self, query: Query) -> bytes:
        if isinstance(query, Survey):
            return queries.survey(self._worker, query)
        with contextlib.suppress(FencedError):
            if owned := self._worker.owner_of(query.model):
                if isinstance(query, Order):
                    return queries.carry_out(self._worker, owned, query)
                return queries.answer(self._worker, owned, query)
        raise NotHereError(f"model {query.model!r} is moving to another worker")

    def survey(self, asked: Survey) -> tuple[list[Any], bool]:
        """Every worker's items, and whether every partition was heard from."""
        leases, shares = self._worker.leases, [self.ask_here(asked)]
        for name, url in leases.workers.items():
            with contextlib.suppress(UnavailableError):
                shares += [self._ask_peer(url, asked)] if name != leases.name else []
        decoded = [msgspec.json.decode(share) for share in shares]
        covered = {number for share in decoded for number in share["partitions"]}
        return [item for share in decoded for item in share["items"]], len(
            covered
        ) == self._worker.log.partitions

    def published_here(self, model: str) -> Published | None:
        """Without waiting for anything; None if the store must be asked."""
        owned = self._worker.owner_of(model)
        return owned.published.get(model, {}) if owned else None

    def published_in_store(self, model: str) -> Published:
        """While the store is down, the last that this worker knew."""
        worker = self._worker
        partition = partition_of(model, worker.log.partitions)
        try:
            data = next(worker.store.get(partition, [published_key(model)]))
        except UnavailableError:
            owned = worker.owned.get(partition)
            last = (owned and owned.published.get(model)) or self._last_read.get(model)
            if last is None:
                raise
            return last
        if data is None:
            self._last_read.pop(model, None)
            return {}
        self._last_read[model] = decode(data, Published)
        return self._last_read[model]

    def _owner_url(self, model: str) -> str:
        leases = self._worker.leases
        owner = self._worker.store.owners().get(partition_of(model, self._worker.log.partitions))
        if owner == leases.name or owner not in leases.workers:
            raise NotHereError(f"no worker has loaded model {model!r} yet")
        return leases.workers[owner]

    def _ask_peer(self, url: str, query: Query) -> bytes:
        try:
            response = self._peers.post(
                url + PEER_PATH,
                content=msgspec.json.encode(query),
                headers={"Content-Type": "application/json"},
            )
            if response.is_success:
                return response.content
            detail = response.json()["detail"]
        except (httpx.HTTPError, ValueError, KeyError):
            raise NotHereError(f"no answer from the worker at {url}; check its advertise_url") from None
        error = (
            NotHereError(detail) if response.status_code == NotHereError.status else CalibwatchError(detail)
        )
        error.status = response.status_code
        raise error

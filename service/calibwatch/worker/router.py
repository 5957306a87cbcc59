"""Lets any worker answer anything, by passing a query on to the worker that owns its model."""

import contextlib
import time
from typing import Any, NamedTuple

import httpx
import msgspec

from calibwatch.engine.records import partition_of
from calibwatch.errors import CalibwatchError, ConflictError, UnavailableError
from calibwatch.formats.codec import decode
from calibwatch.settings import Settings
from calibwatch.store.base import FencedError
from calibwatch.worker import queries
from calibwatch.worker.published import Held, Published, Served, published_key
from calibwatch.worker.queries import DeletedAt, LastPublished, Order, Purge, Reading, Refresh, Survey
from calibwatch.worker.worker import Worker

PEER_PATH = "/internal/ask"
HANDOVER_SECONDS = 4
PEER_TIMEOUT = httpx.Timeout(10, connect=1)
MAPS_LOST_SECONDS = 120
Query = Reading | Order | Survey | Purge | Refresh | LastPublished


class Surveyed(NamedTuple):
    """Every worker's items and problems, and whether every partition was heard from."""

    items: list[Any]
    complete: bool
    problems: list[Any]


class NotHereError(UnavailableError):
    """The model's partition is between two owners."""


class Router:
    def __init__(self, worker: Worker, settings: Settings) -> None:
        self._worker = worker
        token = settings.admin_token
        headers = {"Authorization": f"Bearer {token.get_secret_value()}"} if token else {}
        self._peers = httpx.Client(headers=headers, timeout=PEER_TIMEOUT, trust_env=False)

    def close(self) -> None:
        self._peers.close()

    def ask(self, query: Reading | Order) -> bytes:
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
        if isinstance(query, Refresh):
            return queries.refresh(self._worker)
        if isinstance(query, Purge):
            return queries.purge(self._worker, query)
        with contextlib.suppress(FencedError):
            if isinstance(query, LastPublished):
                if leased := self._worker.leased.get(partition_of(query.model, self._worker.log.partitions)):
                    return msgspec.json.encode(leased.published.get(query.model, {}))
            elif leased := self._worker.owner_of(query.model):
                if isinstance(query, Order):
                    return queries.carry_out(self._worker, leased, query)
                return queries.answer(self._worker, leased, query)
        raise NotHereError(f"model {query.model!r} is moving to another worker")

    def survey(self, asked: Survey | Purge | Refresh) -> Surveyed:
        shares = [self.ask_here(asked)]
        for url in self._peer_urls():
            with contextlib.suppress(UnavailableError):
                shares.append(self._ask_peer(url, asked))
        decoded = [msgspec.json.decode(share) for share in shares]
        covered = {number for share in decoded for number in share["partitions"]}
        items = [item for share in decoded for item in share["items"]]
        problems = [problem for share in decoded for problem in share.get("problems", ())]
        return Surveyed(items, len(covered) == self._worker.log.partitions, problems)

    def refuse_if_lost(self, model: str, model_version: str | None, held: Held, served: Served) -> None:
        """For a caller that holds a map which is not in the store. It keeps that map on any refusal."""
        if held.gives_way_to(served):
            return
        deleted_at = msgspec.json.decode(self.ask(DeletedAt(model, model_version)))
        if deleted_at is None or deleted_at < held.created_at:
            detail = (
                f"a client holds calibrator version {held.version} of model {model!r}, which the store lacks "
                "although nobody deleted it; restore the store, or register the map to serve"
            )
            self._worker.problems.note("maps_lost", detail, MAPS_LOST_SECONDS)
            raise ConflictError(detail)

    def published_here(self, model: str) -> Published | None:
        """Without waiting for anything; None if the store must be asked."""
        leased = self._worker.owner_of(model)
        return leased.published.get(model, {}) if leased else None

    def published_in_store(self, model: str) -> Published:
        """While the store is down, what the model's last owner holds. No other worker's copy is sure."""
        worker = self._worker
        if not worker.is_cut_off():
            with contextlib.suppress(UnavailableError):
                partition = partition_of(model, worker.log.partitions)
                data = next(worker.store.get(partition, [published_key(model)]))
                return decode(data, Published) if data else {}
        query = LastPublished(model)
        for url in (None, *self._peer_urls()):
            with contextlib.suppress(NotHereError):
                answer = self._ask_peer(url, query) if url else self.ask_here(query)
                return msgspec.json.decode(answer, type=Published)
        raise UnavailableError(f"the store is down, and no worker in reach holds model {model!r}")

    def _peer_urls(self) -> list[str]:
        leases = self._worker.leases
        return [url for name, url in leases.workers.items() if name != leases.name]

    def _owner_url(self, model: str) -> str:
        leases = self._worker.leases
        owner = self._worker.store.owners().get(partition_of(model, self._worker.log.partitions))
        if owner == leases.name or owner not in leases.workers:
            raise NotHereError(f"no worker has loaded model {model!r} yet")
        if leases.workers[owner] == leases.url:
            raise NotHereError(
                f"the worker that holds model {model!r} has the same advertise_url as this one"
            )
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
        if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise NotHereError(f"the worker at {url} has another admin_token than this one")
        if response.status_code == NotHereError.status:
            raise NotHereError(detail)
        error = CalibwatchError(detail)
        error.status = response.status_code
        raise error

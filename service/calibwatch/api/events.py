"""The routes that take events."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

import anyio.to_thread
from fastapi import APIRouter, Query, Request, Response

from calibwatch.api.bodies import JSON, JSON_LINES, headers_of, json_response, read_body, takes
from calibwatch.api.group_commit import GroupCommit
from calibwatch.api.parameters import StrictRoute
from calibwatch.engine.records import HistoryPart
from calibwatch.errors import NotFoundError
from calibwatch.intake.decode import ColumnBatch
from calibwatch.intake.feeds import Feed, open_feeds
from calibwatch.intake.schema import Columns, Event
from calibwatch.intake.validate import EARLIEST_TIME, Rejection
from calibwatch.settings import Settings
from calibwatch.views.plain import to_json
from calibwatch.worker.ingest import Ingest
from calibwatch.worker.log import Log

SMALL_BODY_BYTES = 32 << 10
Decode = Callable[[bytes], Columns]
History = tuple[HistoryPart, int]
"""With the number of its first row."""


def event_routes(ingest: Ingest, log: Log, settings: Settings) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["events"], route_class=StrictRoute)
    # Small requests wait on the disk, and share a sync. Large ones compete with queries for the CPU.
    small, large = anyio.CapacityLimiter(32), anyio.CapacityLimiter(2)
    feeds = {"": Feed()} | open_feeds(settings.feeds)
    group_commit, max_bytes = GroupCommit(ingest, log), settings.max_body_bytes

    def columns_of(indexes_of: tuple[str, ...], body: bytes) -> Columns:
        return feeds[""].columns(body)._replace(indexes_of=indexes_of or None)

    def store(body: bytes, decode: Decode, key: str | None, history: History | None) -> Response:
        log.require_room()
        columns = decode(body)
        batch, rejections = (
            ingest.submit_history(columns, *history) if history else ingest.submit_request(columns, body, key)
        )
        return _answer(len(batch), rejections)

    async def take(request: Request, body: bytes, decode: Decode, history: History | None = None) -> Response:
        limiter = small if len(body) < SMALL_BODY_BYTES else large
        key = headers_of(request).get("idempotency-key")
        return await anyio.to_thread.run_sync(store, body, decode, key, history, limiter=limiter)

    @routes.post("/events", status_code=202, openapi_extra=takes(Event | list[Event], lines=True))
    async def send_events(request: Request, feed: str = "") -> Response:
        """One event, an array, or lines. A retry with the same `Idempotency-Key` header counts once."""
        if feed not in feeds:
            raise NotFoundError(f"no feed is called {feed!r}; declare it in the config, under [feeds.NAME]")
        body = await read_body(request, max_bytes, (JSON, JSON_LINES))
        if len(body) >= SMALL_BODY_BYTES:
            return await take(request, body, feeds[feed].events)
        return _answer(
            *await group_commit.submit(feeds[feed], body, headers_of(request).get("idempotency-key"))
        )

    @routes.post("/batches", status_code=202, openapi_extra=takes(ColumnBatch))
    async def send_columns(
        request: Request, indexes_of: Annotated[tuple[str, ...], Query()] = ()
    ) -> Response:
        """The same events as columns: the fastest way in."""
        return await take(request, await read_body(request, max_bytes), partial(columns_of, indexes_of))

    @routes.post("/history", status_code=202, openapi_extra=takes(ColumnBatch))
    async def send_history(
        request: Request,
        name: Annotated[str, Query(min_length=1, max_length=64)],
        first_row: Annotated[int, Query(ge=0, le=2**53)] = 0,
        ends_at: Annotated[float | None, Query(ge=EARLIEST_TIME, allow_inf_nan=False)] = None,
        indexes_of: Annotated[tuple[str, ...], Query()] = (),
    ) -> Response:
        """Past events, oldest first, each taken as if received at its timestamp. `send --history` uses it."""
        part = HistoryPart(name, ends_at and min(ends_at, time.time() + settings.max_clock_skew))
        body = await read_body(request, max_bytes)
        return await take(request, body, partial(columns_of, indexes_of), (part, first_row))

    return routes


def _answer(events: int, rejections: dict[int, Rejection]) -> Response:
    rejected = [{"index": index, "reason": why.reason} for index, why in rejections.items()]
    accepted = events - len(rejected)
    status = 422 if rejected and not accepted else 202
    return json_response(to_json({"accepted": accepted, "rejected": rejected}), status)

"""The routes that take events."""

from collections.abc import Callable
from typing import Annotated

import anyio.to_thread
from fastapi import APIRouter, Query, Request, Response

from calibwatch.api.bodies import JSON, JSON_LINES, json_response, read_body, takes
from calibwatch.errors import NotFoundError
from calibwatch.intake.decode import ColumnBatch
from calibwatch.intake.feeds import Feed, open_feeds
from calibwatch.intake.schema import Columns, Event
from calibwatch.settings import Settings
from calibwatch.views.plain import to_json
from calibwatch.worker.ingest import Ingest
from calibwatch.worker.log import Log

SMALL_BODY_BYTES = 32 << 10


def event_routes(ingest: Ingest, log: Log, settings: Settings) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["events"])
    # Small requests wait on the disk, and share a sync. Large ones compete with queries for the CPU.
    small, large = anyio.CapacityLimiter(32), anyio.CapacityLimiter(2)
    feeds = {"": Feed()} | open_feeds(settings.feeds)

    def store(body: bytes, decode: Callable[[bytes], Columns], key: str | None) -> Response:
        log.require_room()
        batch, rejections = ingest.submit_request(decode(body), body, key)
        rejected = [{"index": index, "reason": why.reason} for index, why in rejections.items()]
        accepted = len(batch) - len(rejected)
        status = 422 if rejected and not accepted else 202
        return json_response(to_json({"accepted": accepted, "rejected": rejected}), status)

    async def take(request: Request, decode: Callable[[bytes], Columns], *media_types: str) -> Response:
        body = await read_body(request, settings.max_body_bytes, media_types)
        limiter = small if len(body) < SMALL_BODY_BYTES else large
        key = request.headers.get("idempotency-key")
        return await anyio.to_thread.run_sync(store, body, decode, key, limiter=limiter)

    @routes.post("/events", status_code=202, openapi_extra=takes(Event | list[Event], lines=True))
    async def send_events(request: Request, feed: str = "") -> Response:
        """One event, an array, or lines. A retry with the same `Idempotency-Key` header counts once."""
        if feed not in feeds:
            raise NotFoundError(f"no feed is called {feed!r}; declare it in the config, under [feeds.NAME]")
        return await take(request, feeds[feed].events, JSON, JSON_LINES)

    @routes.post("/batches", status_code=202, openapi_extra=takes(ColumnBatch))
    async def send_columns(
        request: Request, indexes_of: Annotated[tuple[str, ...], Query()] = ()
    ) -> Response:
        """The same events as columns: the fastest way in."""

        def decode(body: bytes) -> Columns:
            return feeds[""].columns(body)._replace(indexes_of=indexes_of or None)

        return await take(request, decode, JSON)

    return routes

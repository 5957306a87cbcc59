"""Reading a request's body within the limit, and describing bodies to OpenAPI."""

import asyncio
import gzip
import io
import zlib
from typing import Any

import msgspec
from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi import Request, Response

from calibwatch.api.connections import HAS_ARRIVED
from calibwatch.errors import CalibwatchError, OverloadedError, TooLargeError

JSON, JSON_LINES = "application/json", "application/x-ndjson"
SILENCE_SECONDS = 20.0
"""A sender may pause this long, and gets this long beyond what its body takes at the slowest rate."""
SLOWEST_BYTES_PER_SECOND = 20_000
ROOM_BYTES = 128 << 20
MODEST_BYTES = 1 << 20


class UnsupportedError(CalibwatchError):
    status = 415


class TooSlowError(CalibwatchError):
    status = 408


class BodyRoom:
    """The memory that requests share. Modest ones may use twice the limit, so large ones cannot bar them."""

    def __init__(self, max_body_bytes: int) -> None:
        self.limit, self.used = max(ROOM_BYTES, 8 * max_body_bytes), 0
        self.unpackers = CapacityLimiter(2)


class Share:
    """What one request holds until it is answered. For the event loop alone."""

    def __init__(self, room: BodyRoom) -> None:
        self.room, self.bytes = room, 0

    def grow(self, size: int) -> None:
        room = self.room
        if room.used + size > (room.limit if self.bytes + size > MODEST_BYTES else 2 * room.limit):
            raise OverloadedError("too many large requests are under way")
        room.used += size
        self.bytes += size

    def release(self) -> None:
        self.room.used -= self.bytes


def share_of(request: Request) -> Share:
    share: Share = request.scope["calibwatch.share"]
    return share


def headers_of(request: Request) -> dict[str, str]:
    """By their names in lower case."""
    headers: dict[str, str] = request.scope["calibwatch.headers"]
    return headers


async def read_body(request: Request, max_bytes: int, media_types: tuple[str, ...] = (JSON,)) -> bytes:
    headers, share = headers_of(request), share_of(request)
    _check_size(length := int(headers.get("content-length", -1)), max_bytes)
    encoding = headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise UnsupportedError("Content-Encoding must be gzip or absent")
    if length > 0 and request.scope.get(HAS_ARRIVED) and (body := (await request.receive()).get("body")):
        share.grow(length)
    else:
        body = await _receive(request, length, max_bytes)
    if body and headers.get("content-type", "").partition(";")[0].strip().lower() not in media_types:
        raise UnsupportedError(f"Content-Type must be {' or '.join(media_types)}")
    if encoding == "gzip":
        body = await run_sync(_unpack, body, max_bytes, limiter=share.room.unpackers)
        share.grow(len(body))
    return body


async def _receive(request: Request, length: int, max_bytes: int) -> bytes:
    chunks, size, clock = [], 0, asyncio.get_running_loop().time
    started = clock()
    try:
        async with asyncio.timeout(SILENCE_SECONDS) as deadline:
            async for chunk in request.stream():
                _check_size(size := size + len(chunk), max_bytes)
                share_of(request).grow(len(chunk))
                chunks.append(chunk)
                if size == length:
                    continue
                deadline.reschedule(min(clock(), started + size / SLOWEST_BYTES_PER_SECOND) + SILENCE_SECONDS)
        return b"".join(chunks)
    except TimeoutError:
        raise TooSlowError(f"the body stalled after {size} bytes; nothing was stored") from None
    finally:
        chunks.clear()  # an error's traceback would hold them until the next full collection


def _unpack(body: bytes, max_bytes: int) -> bytes:
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise CalibwatchError(f"the body is not valid gzip: {error}") from None
    _check_size(len(body), max_bytes)
    return body


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise TooLargeError(f"the body is over max_body_mb={max_bytes / 2**20:g}; send it in parts")


def parse(body: bytes, kind: Any) -> Any:
    """An absent body is an empty object."""
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except (ValueError, RecursionError) as error:
        raise CalibwatchError(f"bad request body: {error}") from None


def json_response(body: bytes, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(body, status, headers, JSON)


def takes(kind: Any, *, required: bool = True, lines: bool = False) -> dict[str, Any]:
    """The OpenAPI description of a body that the route decodes by itself."""
    (schema,), components = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
    SCHEMAS.update(components)
    content = {JSON: {"schema": schema}} | ({JSON_LINES: {"schema": {"type": "string"}}} if lines else {})
    return {"requestBody": {"required": required, "content": content}}


SCHEMAS: dict[str, Any] = {}

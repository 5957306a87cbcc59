"""Reading a request's body within the limit, and describing bodies to OpenAPI."""

import gzip
import io
import zlib
from typing import Any

import msgspec
from fastapi import Request, Response

from calibwatch.errors import CalibwatchError, TooLargeError

JSON, JSON_LINES = "application/json", "application/x-ndjson"


class UnsupportedError(CalibwatchError):
    status = 415


async def read_body(request: Request, max_bytes: int, media_types: tuple[str, ...] = (JSON,)) -> bytes:
    headers = request.headers
    too_large = TooLargeError(f"the body is over max_body_mb={max_bytes / 2**20:g}; send it in parts")
    if int(headers.get("content-length", 0)) > max_bytes:
        raise too_large
    encoding = headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise UnsupportedError("Content-Encoding must be gzip or absent")
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        if (size := size + len(chunk)) > max_bytes:
            raise too_large
    body = b"".join(chunks)
    if body and headers.get("content-type", "").partition(";")[0].strip().lower() not in media_types:
        raise UnsupportedError(f"Content-Type must be {' or '.join(media_types)}")
    if encoding == "gzip":
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(max_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise CalibwatchError(f"the body is not valid gzip: {error}") from None
        if len(body) > max_bytes:
            raise too_large
    return body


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

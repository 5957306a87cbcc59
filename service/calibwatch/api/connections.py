"""Closes connections that wait on their peer for too long. uvicorn times only a silence between requests."""

import asyncio
import math
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

KEEP_ALIVE_SECONDS = 75
"""Above the 60 s after which common load balancers drop an idle connection themselves."""
PEER_SECONDS = 30.0
"""To send a request's head, or to read more of an answer. ``bodies`` times the request's body."""
HAS_ARRIVED = "calibwatch.has_arrived"
"""In a request's scope once all of it has come, so that reading its body needs no timer."""


class _HeadWithBody:
    """A transport that sends a successful answer's head with its body. That saves a system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head:
            self._transport.writelines((self._head, data))
            self._head = b""
        elif data[:10] == b"HTTP/1.1 2":
            self._head = data
        else:
            self._transport.write(data)

    def flush(self) -> None:
        if self._head:
            self._transport.write(self._head)
            self._head = b""

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Connection(HttpToolsProtocol):
    """A request only moves a deadline, which is cheaper than setting a timer."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._output = _HeadWithBody(transport)
        super().connection_made(cast(asyncio.Transport, self._output))
        self._wait_for_peer(PEER_SECONDS)
        self._look_at_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        if self._is_between_requests():
            self._wait_for_peer(PEER_SECONDS)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if not self.flow.write_paused:
            self._wait_for_peer(math.inf)
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self.scope[HAS_ARRIVED] = True  # type: ignore[literal-required]
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._output.flush()
        if not self.pipeline:
            self._wait_for_peer(KEEP_ALIVE_SECONDS + PEER_SECONDS)
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._wait_for_peer(PEER_SECONDS)
        super().pause_writing()

    def resume_writing(self) -> None:
        if not self._is_between_requests():
            self._wait_for_peer(math.inf)
        super().resume_writing()

    def _is_between_requests(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _wait_for_peer(self, seconds: float) -> None:
        self._give_up_at = self.loop.time() + seconds

    def _look_at_deadline(self) -> None:
        self._timer = self.loop.call_later(PEER_SECONDS / 10, self._look_at_deadline)
        if self.loop.time() > self._give_up_at:
            self.transport.abort()

"""Closes connections that wait on their peer for too long. uvicorn times only a silence between requests."""

import asyncio
import math

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

KEEP_ALIVE_SECONDS = 75
"""Above the 60 s after which common load balancers drop an idle connection themselves."""
PEER_SECONDS = 30.0
"""To send a request's head, or to read more of an answer. ``bodies`` times the request's body."""


class Connection(HttpToolsProtocol):
    """A request only moves a deadline, which is cheaper than setting a timer."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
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

    def on_response_complete(self) -> None:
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

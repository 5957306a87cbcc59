"""Whether the engine is getting on. The probes and the leases depend on it."""

import threading
import time

from calibwatch.errors import UnavailableError

STALL_SECONDS = 120.0
"""Longer than any one step, such as saving the largest model; a stuck worker's models wait this long."""


class Progress:
    def __init__(self) -> None:
        self._engine: int | None = None
        self._at = 0.0

    def begin(self) -> None:
        """Follow the calling thread from now on."""
        self._at, self._engine = time.monotonic(), threading.get_ident()

    def on_engine_thread(self) -> bool:
        return threading.get_ident() == self._engine

    def step(self) -> None:
        if self.on_engine_thread():
            self._at = time.monotonic()

    def idle_seconds(self) -> float:
        return time.monotonic() - self._at if self._engine else 0.0

    def stall(self) -> str | None:
        idle = self.idle_seconds()
        return f"the engine has made no progress for {idle:.0f} s" if idle > STALL_SECONDS else None


class StateLock:
    """A reentrant lock that requests stop waiting for once the engine has stalled, so they cannot pile up."""

    def __init__(self, progress: Progress) -> None:
        self._lock, self._progress = threading.RLock(), progress

    def acquire(self, timeout_seconds: float) -> bool:
        return self._lock.acquire(timeout=timeout_seconds)

    def release(self) -> None:
        self._lock.release()

    def __enter__(self) -> None:
        while not self.acquire(0.25):
            if not self._progress.on_engine_thread() and (stall := self._progress.stall()):
                raise UnavailableError(stall)

    def __exit__(self, *_: object) -> None:
        self.release()

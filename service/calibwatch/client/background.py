"""What belongs to one process: the outbox, and the threads that do all the I/O."""

import encodings.idna  # noqa: F401  (Else a thread imports it, and a child forked meanwhile waits for ever.)
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import httpx

from calibwatch.client.maps import CachedMap
from calibwatch.client.outbox import Outbox
from calibwatch.client.sender import Sender

WARNING_INTERVAL_SECONDS = 60
FIRST_MAP_RETRY_SECONDS = 1

_log = logging.getLogger("calibwatch.client")


@dataclass(frozen=True)
class Options:
    connect: Callable[[], httpx.Client]
    capacity_bytes: int
    send_interval_seconds: float
    refresh_interval_seconds: float
    map_dir: Path | None


class Background:
    def __init__(self, options: Options) -> None:
        self.maps: dict[tuple[str, str | None], CachedMap] = {}
        self._options = options
        self.reset()

    def reset(self) -> None:
        """Begin afresh, as a forked child must: the parent sends its own events, and may hold any lock.

        The child's threads wait for its first call, since many children never serve a request.
        """
        self.outbox = Outbox(self._options.capacity_bytes)
        self.started = False
        self._start_once = threading.Lock()
        self._stopping = threading.Event()
        self._refresh_now = threading.Event()
        self._refreshed = threading.Condition()
        self._warned_at = -math.inf
        self._problems_told = 0

    def start(self) -> None:
        if not self._start_once.acquire(blocking=False):
            return
        self.started = True
        sender = Sender(self._options.connect(), self.outbox, self._stopping)
        for name, work, argument in (
            ("calibwatch-sender", sender.run, self._options.send_interval_seconds),
            ("calibwatch-maps", self._keep_maps_current, self._options.connect()),
        ):
            threading.Thread(target=work, args=(argument,), name=name, daemon=True).start()

    def follow(self, model: str, model_version: str | None) -> CachedMap:
        key = (model, model_version)
        if key not in self.maps:
            cached = CachedMap(model, model_version, self._options.map_dir)
            if problem := cached.load():
                self.outbox.note(problem)
            self.maps.setdefault(key, cached)
            self._refresh_now.set()
        return self.maps[key]

    def wait_for(self, cached: CachedMap, timeout_seconds: float) -> bool:
        self.start()
        with self._refreshed:
            return self._refreshed.wait_for(lambda: cached.is_settled, timeout_seconds) or cached.has_map

    def stop(self, timeout_seconds: float) -> None:
        """The threads are not joined: one may be waiting on a service that hangs."""
        self._start_once.acquire(blocking=False)
        self.outbox.flush(timeout_seconds)
        self._stopping.set()
        self._refresh_now.set()
        self.outbox.close()
        self._warn()

    def _keep_maps_current(self, http: httpx.Client) -> None:
        due_at = 0.0
        with http:
            while not self._stopping.is_set():
                self._refresh_now.clear()
                if due := time.monotonic() >= due_at:
                    due_at = time.monotonic() + self._options.refresh_interval_seconds
                for cached in list(self.maps.values()):
                    if (due or not cached.is_settled) and not self._stopping.is_set():
                        self._refresh(cached, http)
                if time.monotonic() - self._warned_at > WARNING_INTERVAL_SECONDS:
                    self._warn()
                self._refresh_now.wait(min(due_at - time.monotonic(), FIRST_MAP_RETRY_SECONDS))

    def _refresh(self, cached: CachedMap, http: httpx.Client) -> None:
        if problem := cached.refresh(http):
            self.outbox.note(problem)
        with self._refreshed:
            self._refreshed.notify_all()

    def _warn(self) -> None:
        """Never called on the request path, because a logging handler can block."""
        if self.outbox.problems > self._problems_told:
            self._warned_at, self._problems_told = time.monotonic(), self.outbox.problems
            stats = self.outbox.stats()
            _log.warning(
                "calibwatch: %s (events so far: %d dropped, %d invalid, %d rejected, %d buffered)",
                *(stats.last_problem, stats.dropped, stats.invalid, stats.rejected, stats.buffered),
            )

"""Moves messages from a source into the log, and acknowledges them only after that."""

import contextlib
import threading
import time
from collections.abc import Iterator

import numpy as np
import structlog

from calibwatch.errors import OverloadedError, UnavailableError
from calibwatch.intake.feeds import Feed, open_feeds
from calibwatch.settings import Settings
from calibwatch.sources import open_sources
from calibwatch.sources.base import Delivery, Source
from calibwatch.worker.ingest import Ingest
from calibwatch.worker.worker import RETRY_SECONDS, Worker

POLL_SECONDS = 0.25
LAG_SECONDS = 2
FAULT_SHOWN_SECONDS = 10
logger = structlog.get_logger()


@contextlib.contextmanager
def feeding(worker: Worker, ingest: Ingest, settings: Settings) -> Iterator[None]:
    sources = open_sources(settings, owns=lambda stream: worker.owner_of(stream) is not None)
    stop = threading.Event()
    feeds = [_Feed(source, worker, ingest, settings) for source in sources]
    threads = [threading.Thread(target=feed.run, args=(stop,), daemon=True) for feed in feeds]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


class _Feed:
    def __init__(self, source: Source, worker: Worker, ingest: Ingest, settings: Settings) -> None:
        self._source, self._worker, self._inlet = source, worker, ingest
        self._max_bytes, self._mapped = settings.max_body_bytes, open_feeds(settings.feeds)
        self._unstored: list[Delivery] = []
        self._lag_at = 0.0
        worker.meters.ingested.labels(source.name)
        self._errors = worker.meters.source_errors.labels(source.name)

    def run(self, stop: threading.Event) -> None:
        failing = False
        while not stop.is_set():
            try:
                self._step(stop)
                failing = False
            except OverloadedError:
                stop.wait(POLL_SECONDS / 5)
            except Exception as error:
                if not failing and not isinstance(error, UnavailableError):
                    logger.exception("source failed", source=self._source.name)
                self._report(str(error))
                failing = True
                stop.wait(RETRY_SECONDS)
        self._source.close()

    def _report(self, fault: str) -> None:
        self._errors.inc()
        self._worker.problems.note("source_failing", fault, FAULT_SHOWN_SECONDS)

    def _look_at_source(self) -> None:
        """Also while nothing can be stored, which is when the lag grows."""
        source, gauge, lag = self._source, self._worker.meters.source_lag, None
        try:
            lag = source.lag()
        finally:
            self._lag_at = time.monotonic()
            if lag is None:
                gauge.remove(source.name)
            else:
                gauge.labels(source.name).set(lag)
        if fault := source.fault():
            self._report(fault)

    def _step(self, stop: threading.Event) -> None:
        source = self._source
        if not self._worker.started:
            stop.wait(POLL_SECONDS / 5)
            return
        if time.monotonic() - self._lag_at > LAG_SECONDS:
            self._look_at_source()
        self._worker.log.require_room()
        self._unstored = self._unstored or source.poll(POLL_SECONDS)
        if self._unstored:
            while self._unstored:
                origin, positions, messages, name = self._unstored[0]
                feed = self._mapped.get(name) or Feed(name)
                columns, sizes = feed.messages(messages, self._max_bytes)
                self._inlet.submit_ordered(columns, source.name, origin, np.repeat(positions, sizes))
                del self._unstored[0]
            source.acknowledge()

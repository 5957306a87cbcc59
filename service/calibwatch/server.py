"""Puts the parts together into a running service."""

import contextlib
import ctypes
import gc
import logging
import os
import platform
import signal
import socket
import sys
import threading
from collections.abc import Iterator

import structlog
import uvicorn

from calibwatch import logs
from calibwatch.api.access import Access
from calibwatch.api.app import create_app
from calibwatch.api.connections import KEEP_ALIVE_SECONDS, Connection
from calibwatch.audit.webhook import announcing
from calibwatch.errors import CalibwatchError
from calibwatch.settings import Settings
from calibwatch.store import open_store
from calibwatch.worker.feeds import feeding
from calibwatch.worker.ingest import Ingest
from calibwatch.worker.router import Router
from calibwatch.worker.worker import Worker

DRAIN_SECONDS = 10
STOP_SECONDS = 45
"""Within the minute that the chart and Compose allow. The log holds all that a last checkpoint would save."""
_M_ARENA_MAX = -8
logger = structlog.get_logger()


@contextlib.contextmanager
def serving(settings: Settings) -> Iterator[tuple[Worker, str]]:
    """Yields the worker and its URL. On leaving: finish requests, stop the sources, save, give up leases."""
    log_writer = logs.configure(settings.log_level)
    access = Access(settings)
    with contextlib.ExitStack() as stack:
        stack.callback(log_writer.flush)
        listener = stack.enter_context(_listen(settings.host, settings.port))
        host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        store = stack.enter_context(contextlib.closing(open_store(settings)))
        worker = Worker(store, settings, (settings.advertise_url or url).rstrip("/"))
        dropped = worker.meters.gauge("dropped_log_lines", "Lines that standard error did not take.")
        dropped.set_function(lambda: log_writer.dropped)
        ingest = Ingest(worker, settings)
        router = stack.enter_context(contextlib.closing(Router(worker, settings)))
        config = uvicorn.Config(
            create_app(worker, ingest, router, access, settings),
            lifespan="off",
            http=Connection,
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        server = uvicorn.Server(config)
        stack.enter_context(worker.running())
        stack.enter_context(feeding(worker, ingest, settings))
        stack.enter_context(announcing(worker, settings.webhook))
        http = threading.Thread(target=server.run, args=([listener],), daemon=True)
        http.start()
        stack.callback(http.join)
        stack.callback(setattr, server, "should_exit", True)
        logger.info("listening", url=url)
        yield worker, url
    if worker.refusal:
        raise worker.refusal
    logger.info("stopped")


def serve(settings: Settings) -> None:
    """Until SIGTERM or Ctrl-C."""
    asked_to_stop: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: asked_to_stop.append(number))
    _tune_process()
    with serving(settings) as (worker, _):
        while not asked_to_stop and not worker.stopping.wait(0.1):
            pass
        _exit_within(0 if worker.progress.stall() else STOP_SECONDS)
    if not asked_to_stop:
        raise CalibwatchError("the engine stopped; the log above says why")


def _exit_within(seconds: float) -> None:
    """A thread that is stuck cannot be stopped, and would keep the process from ending."""

    def give_up() -> None:
        logger.error("stopping without a last checkpoint; the next start reads the log")
        logging.shutdown()
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()


def _tune_process() -> None:
    sys.setswitchinterval(0.001)  # a request for the calibrator waits this long each time it needs a turn
    gc.freeze()
    gc.set_threshold(50_000)  # decoded events are short-lived and hold no cycles
    if platform.libc_ver()[0] == "glibc":  # which would keep tens of freed megabytes for each thread
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _listen(host: str, port: int) -> socket.socket:
    try:
        if host == "::" and not socket.has_dualstack_ipv6():
            host = "0.0.0.0"
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        raise CalibwatchError(f"cannot listen on {host}:{port}: {error.strerror}") from None

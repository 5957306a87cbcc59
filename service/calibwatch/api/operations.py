"""Metrics, probes, and the route that workers use to reach one another."""

import time
from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from prometheus_client import generate_latest

from calibwatch.api.bodies import json_response, parse, read_body
from calibwatch.api.gauges import Gauges
from calibwatch.errors import UnavailableError
from calibwatch.settings import Settings
from calibwatch.worker.problems import KINDS
from calibwatch.worker.router import PEER_PATH, Query, Router
from calibwatch.worker.worker import Worker

SCRAPE_WAIT_SECONDS = 0.1


def operation_routes(worker: Worker, router: Router, settings: Settings) -> APIRouter:
    routes = APIRouter(tags=["operations"])
    _watch_worker(worker)

    @routes.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """Prometheus text. Each model is exported by the one worker that owns it."""
        if worker.last_round_seconds < SCRAPE_WAIT_SECONDS:  # or the wait would be in vain
            worker.wait_for_round(SCRAPE_WAIT_SECONDS)
        with worker.right_of_way:
            gauges = Gauges(time.time())
            for leased in worker.locked_in_turn():
                for name, model in leased.state.models.items():
                    gauges.add(name, model, leased.state.policies.of(name))
            text = b"".join([generate_latest(worker.meters.registry), *gauges.text()])
        return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")

    @routes.get("/healthz")
    async def alive() -> dict[str, str]:
        """503 once the engine has stalled, which a restart mends."""
        if stall := worker.progress.stall():
            raise UnavailableError(stall)
        return {"status": "alive"}

    @routes.get("/readyz")
    async def ready() -> dict[str, str]:
        """503, with the reason, while events cannot be stored or counted."""
        if problem := worker.problem():
            raise UnavailableError(problem)
        return {"status": "ready"}

    @routes.post(PEER_PATH, include_in_schema=False)
    async def answer_peer(request: Request) -> Response:
        query: Query = await run_in_threadpool(
            parse, await read_body(request, 2 * settings.max_body_bytes), Query
        )
        return json_response(await run_in_threadpool(router.ask_here, query))

    return routes


def _watch_worker(worker: Worker) -> None:
    def backlog() -> float:
        return sum(max(worker.log.sizes[n] - leased.applied_bytes, 0) for n, leased in worker.leased.items())

    readings: dict[tuple[str, str], Callable[[], float]] = {
        ("backlog_bytes", "Log of this worker's partitions that is not counted yet."): backlog,
        ("engine_idle_seconds", "Time since the engine last finished a step."): worker.progress.idle_seconds,
        ("models", "Models that this worker knows of."): lambda: len(worker.catalog.widths),
        ("max_models", "The limit on them."): lambda: worker.catalog.max_models,
        ("ready", "1 while /readyz passes."): lambda: worker.problem() is None,
        ("store_up", "1 while the store can be read and written."): lambda: worker.store_error() is None,
        ("owned_partitions", "Partitions that this worker answers for."): lambda: len(worker.answerable()),
        ("partitions", "Partitions in the store."): lambda: worker.log.partitions,
    }
    for (name, text), read in readings.items():
        worker.meters.gauge(name, text).set_function(read)
    problem = worker.meters.gauge("problem", "1 while the worker has this problem.", "kind")
    for kind in KINDS:
        problem.labels(kind).set_function(partial(lambda kind: kind in worker.problems.standing(), kind))

"""The ASGI application."""

import time
from functools import cache
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from calibwatch.api import page
from calibwatch.api.access import Access
from calibwatch.api.bodies import SCHEMAS, BodyRoom, Share, json_response
from calibwatch.api.control import control_routes
from calibwatch.api.events import event_routes
from calibwatch.api.models import model_routes
from calibwatch.api.operations import operation_routes
from calibwatch.api.shortcuts import Shortcuts
from calibwatch.errors import CalibwatchError
from calibwatch.settings import Settings
from calibwatch.views.plain import to_json
from calibwatch.worker.ingest import Ingest
from calibwatch.worker.router import Router
from calibwatch.worker.worker import Worker

_ERROR_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="calibwatch: any name, and the read token as the password"'},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}


def create_app(worker: Worker, ingest: Ingest, router: Router, access: Access, settings: Settings) -> ASGIApp:
    app = FastAPI(title="calibwatch", version=version("calibwatch"), redoc_url=None, redirect_slashes=False)
    events, models = event_routes(ingest, worker.log, settings), model_routes(router, settings)
    app.include_router(events)
    app.include_router(models)
    app.include_router(control_routes(worker.store, router, settings))
    app.include_router(operation_routes(worker, router, settings))
    app.include_router(page.page_routes(worker, router, settings))
    app.openapi()["components"]["schemas"].update(SCHEMAS)

    room, shortcuts = BodyRoom(settings.max_body_bytes), Shortcuts([*events.routes, *models.routes])
    timer_of = cache(worker.meters.requests.labels)

    def refuse(error: CalibwatchError, scope: Scope) -> Response:
        path = scope["path"]
        if path not in ("/healthz", "/readyz") and error.status not in (404, 409):
            worker.meters.refused.labels(str(error.status)).inc()
        if page.is_for_a_reader(scope):
            return page.error_response(path, error.status, str(error), _ERROR_HEADERS.get(error.status))
        return json_response(to_json({"detail": str(error)}), error.status, _ERROR_HEADERS.get(error.status))

    @app.exception_handler(CalibwatchError)
    async def on_error(request: Request, error: CalibwatchError) -> Response:
        return refuse(error, request.scope)

    @app.exception_handler(HTTPException)
    async def on_no_route(request: Request, error: HTTPException) -> Response:
        if error.status_code == 404 and page.is_for_a_reader(request.scope):
            return page.error_response(request.scope["path"], 404, "There is no page at this address.")
        return await http_exception_handler(request, error)

    @app.exception_handler(RequestValidationError)
    async def on_bad_parameter(request: Request, error: RequestValidationError) -> Response:
        reasons = (f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        return refuse(CalibwatchError("; ".join(reasons)), request.scope)

    @app.exception_handler(ClientDisconnect)
    async def on_disconnect(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        # Routing on the path as it was sent keeps a model's encoded "/" inside its name.
        path = scope["path"] = scope["raw_path"].decode(errors="replace")
        headers = scope["calibwatch.headers"] = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in reversed(scope["headers"])
        }
        share = scope["calibwatch.share"] = Share(room)
        try:
            try:
                scope["calibwatch.actor"] = access.check(scope["method"], path, headers)
                answer: ASGIApp = app
                if shortcut := shortcuts.find(scope["method"], path, scope["query_string"]):
                    scope["route"], endpoint = shortcut
                    answer = await endpoint(request=Request(scope, receive))
            except CalibwatchError as error:
                answer = refuse(error, scope)
            except ClientDisconnect as error:
                answer = await on_disconnect(Request(scope), error)
            await answer(scope, receive, send)
        finally:
            share.release()
        if route := scope.get("route"):
            timer_of(route.name).observe(time.perf_counter() - started)

    return guarded

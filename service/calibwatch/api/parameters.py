"""Refuses query parameters that a call does not take: ignored, ``?version=3`` would give another map."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute

from calibwatch.errors import CalibwatchError


class StrictRoute(APIRoute):
    """Holds a call to what OpenAPI says of it. A dependency could too, at a cost to every request."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known: dict[str, bool] | None = None

        async def check_and_handle(request: Request) -> Response:
            nonlocal known
            if request.scope["query_string"]:
                known = known or _may_repeat(request.app, self.path, request.method.lower())
                _check(request, known)
            return await handle(request)

        return check_and_handle


def _check(request: Request, known: dict[str, bool]) -> None:
    for name in request.query_params:
        if name not in known:
            raise CalibwatchError(
                f"unknown query parameter {name!r}; this call takes {', '.join(known) or 'none'}"
            )
        if not known[name] and len(request.query_params.getlist(name)) > 1:
            raise CalibwatchError(f"the query parameter {name!r} is given more than once")


def _may_repeat(app: FastAPI, path: str, method: str) -> dict[str, bool]:
    parameters = app.openapi()["paths"][path][method].get("parameters", ())
    return {
        each["name"]: each["schema"].get("type") == "array" for each in parameters if each["in"] == "query"
    }

"""Refuses query parameters that a call does not take: ignored, ``?version=3`` would give another map."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import FastAPI, Request

from calibwatch.errors import CalibwatchError


def only_known_parameters() -> Callable[[Request], Coroutine[Any, Any, None]]:
    """A dependency that holds a call to what OpenAPI says of it."""
    known: dict[tuple[str, str], dict[str, bool]] = {}

    async def check(request: Request) -> None:
        if not request.scope["query_string"]:
            return
        call = request.scope["route"].path, request.method.lower()
        if call not in known:
            known[call] = _may_repeat(request.app, *call)
        for name in request.query_params:
            if name not in known[call]:
                takes = ", ".join(known[call]) or "none"
                raise CalibwatchError(f"unknown query parameter {name!r}; this call takes {takes}")
            if not known[call][name] and len(request.query_params.getlist(name)) > 1:
                raise CalibwatchError(f"the query parameter {name!r} is given more than once")

    return check


def _may_repeat(app: FastAPI, path: str, method: str) -> dict[str, bool]:
    parameters = app.openapi()["paths"][path][method].get("parameters", ())
    return {
        each["name"]: each["schema"].get("type") == "array" for each in parameters if each["in"] == "query"
    }

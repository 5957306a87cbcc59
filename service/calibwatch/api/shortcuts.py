"""Calls the busiest routes' own functions without FastAPI, whose routing takes many times their work.

A call with any parameter that is not plain text, or not known, takes the usual way.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache, partial
from urllib.parse import parse_qsl, unquote

from fastapi import Response
from fastapi.routing import APIRoute
from starlette.routing import BaseRoute

from calibwatch.api.models import subject_of

_TEXT_PARAMETER = {"send_events": "feed", "calibrator": "model_version", "apply": "model_version"}
"""By the route's name."""
_CALLS_REMEMBERED = 4096
_LONGEST_URL = 2048
Shortcut = tuple[APIRoute, Callable[..., Awaitable[Response]]]
"""The function takes ``request``."""


class Shortcuts:
    def __init__(self, routes: Iterable[BaseRoute]) -> None:
        self._routes = [
            each for each in routes if isinstance(each, APIRoute) and each.name in _TEXT_PARAMETER
        ]
        self._remembered = lru_cache(_CALLS_REMEMBERED)(self._resolve)

    def find(self, method: str, path: str, query: bytes) -> Shortcut | None:
        return self._remembered(method, path, query) if len(path) + len(query) < _LONGEST_URL else None

    def _resolve(self, method: str, path: str, query: bytes) -> Shortcut | None:
        given = parse_qsl(query.decode("latin-1"), keep_blank_values=True)
        for route in self._routes:
            match = route.path_regex.fullmatch(path) if method in (route.methods or ()) else None
            if match and [name for name, _ in given] in ([], [_TEXT_PARAMETER[route.name]]):
                if "model" not in route.param_convertors:
                    return route, partial(route.endpoint, **dict(given))
                subject = subject_of(unquote(match["model"]), given[0][1] if given else None)
                return route, partial(route.endpoint, subject=subject)
        return None

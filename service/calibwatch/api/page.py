"""The web page: asks what the API would be asked, and hands the answers to ``pages``."""

from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from starlette.types import Scope

from calib_core.cells import Binning
from calibwatch import pages
from calibwatch.api.models import covered, subject_of
from calibwatch.errors import CalibwatchError, NotFoundError
from calibwatch.pages.plots import Json, crowded
from calibwatch.settings import Settings
from calibwatch.worker.queries import About, Compare, Question, Survey, problems_of
from calibwatch.worker.router import Router
from calibwatch.worker.worker import Worker

PATH = "/"
_MAY_BE_EMPTY = ("compare",)  # names the unversioned model; a form sends its other fields empty for none
_MOST_IDS_TO_COMPARE_UNASKED = 1_000_000
_HEADERS = {"Content-Security-Policy": pages.POLICY, "Cache-Control": "no-store"}


def is_for_a_reader(scope: Scope) -> bool:
    """The API answers JSON to all, since some HTTP libraries ask for HTML by default."""
    accepts_html = "text/html" in scope["calibwatch.headers"].get("accept", "")
    return bool(scope["path"] == PATH or (accepts_html and not scope["path"].startswith("/v1/")))


def error_response(path: str, status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    home = "" if path == PATH else "./" + "../" * (path.count("/") - 1)
    html = pages.error_page(pages.Place(), status, detail, home=home)
    return HTMLResponse(html, status, _HEADERS | (headers or {}))


def page_routes(worker: Worker, router: Router, settings: Settings) -> APIRouter:
    routes = APIRouter(tags=["operations"])
    given = {"ingest": settings.ingest_token, "admin": settings.admin_token}
    tokens = frozenset(role for role, token in given.items() if token)

    @routes.get(PATH, response_class=HTMLResponse)
    def page(request: Request) -> Response:
        """All models, or with `model` one of them."""
        query = {
            name: value for name, value in request.query_params.items() if value or name in _MAY_BE_EMPTY
        }
        place = pages.Place(query, f"{request.url.scheme}://{request.url.netloc}", tokens)
        if "model" not in query:
            statuses, complete, problems = router.survey(Survey("models"))
            html = pages.fleet_page(place, statuses, complete, problems, _rejected(router))
            return HTMLResponse(html, headers=_HEADERS)
        try:
            return HTMLResponse(_model_page(worker, router, place), headers=_HEADERS)
        except CalibwatchError as error:
            rejected = _rejected(router, query["model"]) if error.status == NotFoundError.status else []
            return HTMLResponse(
                pages.error_page(place, error.status, str(error), rejected), error.status, _HEADERS
            )

    return routes


def _rejected(router: Router, model: str | None = None) -> list[Json]:
    return [each for each in router.survey(Survey("dead_letters")).items if model in (None, each["model"])]


def _model_page(worker: Worker, router: Router, place: pages.Place) -> str:
    query = place.query
    model, version = subject_of(query["model"], query.get("model_version"))
    period = covered(query.get("window", "all"), query.get("from"), query.get("to"))
    segment = query.get("segment")

    def ask(about: About, view: str = "raw", binning: Binning | None = None) -> Any:
        return msgspec.json.decode(
            router.ask(Question(about, model, version, period, view, segment, binning))
        )

    siblings = ask("model_versions")["models"]
    if version is None and len(siblings) > 1 and all(each["model_version"] for each in siblings):
        return pages.fleet_page(place, siblings, True, [], [])
    status, problems = ask("status"), problems_of(worker)
    rejected = _rejected(router, model) if status["counts"]["rejected"] else []
    if status["last_prediction_at"] is None and not status["judged"]:
        answers = {"calibrators": ask("calibrators")} if status["calibrator_version"] else {}
        return pages.model_page(place, status, siblings, problems, rejected, answers)
    raw = ask("report")
    if raw["binning"] == "width" and crowded(raw["bins"]):
        raw = ask("report", "raw", "logit")
    about: list[About] = ["calibrators", "incidents", "decisions"]
    answers = {name: ask(name) for name in about} | {
        "raw": raw,
        "served": ask("report", "served", raw["binning"]),
    }
    if segment is None:
        answers["history"], answers["segments"] = (
            ask("history", "raw", raw["binning"]),
            ask("segments", "served", raw["binning"]),
        )
        if (rival := _rival(place, status, siblings)) is not None:
            versions = (rival, status["model_version"] or "")
            answers["compare"] = msgspec.json.decode(router.ask(Compare(model, versions)))
    return pages.model_page(place, status, siblings, problems, rejected, answers)


def _rival(place: pages.Place, status: Json, siblings: list[Json]) -> str | None:
    """The version to compare with: the one asked for, or where that is cheap, the one that served last."""
    others = [each for each in siblings if each["model_version"] != status["model_version"]]
    if "compare" in place.query:
        return place.query["compare"]
    if not others or status["counts"]["remembered"] > _MOST_IDS_TO_COMPARE_UNASKED:
        return None
    return max(others, key=lambda each: each["last_prediction_at"] or "")["model_version"] or ""

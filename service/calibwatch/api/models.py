"""The routes that read and steer models."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal
from urllib.parse import unquote

import msgspec
import numpy as np
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from xxhash import xxh3_128_digest

from calib_core.calibrators import from_dict
from calib_core.cells import Binning
from calibwatch.api.bodies import json_response, parse, read_body, takes
from calibwatch.engine.records import Action
from calibwatch.errors import CalibwatchError
from calibwatch.intake.names import model_name, version_name
from calibwatch.settings import Settings
from calibwatch.views.plain import to_json
from calibwatch.worker.published import Served, calibrator_of, choose
from calibwatch.worker.queries import About, Order, Question, Survey
from calibwatch.worker.router import Router

Subject = tuple[str, str | None]
ViewName = Literal["raw", "served"]
Route = Callable[..., Awaitable[Response]]


class NewCalibrator(msgspec.Struct):
    method: str
    params: dict[str, Any] = {}
    reason: Annotated[str, msgspec.Meta(max_length=1000)] = ""


class Target(msgspec.Struct, forbid_unknown_fields=True):
    version: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None


class Scores(msgspec.Struct):
    score: list[float] | float | None = None
    logit: list[float] | float | None = None
    scores: list[list[float]] | None = None
    logits: list[list[float]] | None = None


def subject_of(model: str, model_version: str | None) -> Subject:
    try:
        return model_name(model), None if model_version is None else version_name(model_version)
    except ValueError as error:
        raise CalibwatchError(f"bad model name or version: {error}") from None


async def _subject(model: str, model_version: str | None = None) -> Subject:
    return subject_of(unquote(model), model_version)


Named = Annotated[Subject, Depends(_subject)]


def model_routes(router: Router, settings: Settings) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["models"])

    async def ask(query: Question | Order) -> Response:
        return json_response(await run_in_threadpool(router.ask, query))

    async def carry_out(order: Order, request: Request) -> Response:
        """The same order with the same ``Idempotency-Key`` is carried out once."""
        if key := request.headers.get("idempotency-key"):
            order.key = xxh3_128_digest(msgspec.json.encode(msgspec.structs.replace(order, key=key.encode())))
        return await ask(order)

    async def current(subject: Subject) -> Served:
        published = router.published_here(subject[0])
        if published is None:
            published = await run_in_threadpool(router.published_in_store, subject[0])
        return choose(subject[0], published, subject[1])

    @routes.get("/models")
    def list_models() -> Response:
        """Every model version's status. `complete` is false while some are moving between workers."""
        statuses, complete = router.survey(Survey("models"))
        statuses.sort(key=lambda status: (status["model"], status["model_version"] or ""))
        return json_response(to_json({"models": statuses, "complete": complete}))

    @routes.get("/dead-letters")
    def dead_letters(limit: Annotated[int, Query(ge=1)] = 100) -> Response:
        """The latest rejected events, newest first."""
        letters, _ = router.survey(Survey("dead_letters"))
        letters.sort(key=lambda letter: letter["at"])
        return json_response(to_json({"dead_letters": letters[::-1][:limit]}))

    @routes.get("/models/{model}/report")
    async def report(
        subject: Named,
        window: str = "all",
        view: ViewName = "raw",
        segment: str | None = None,
        binning: Binning | None = None,
    ) -> Response:
        """Every measure over a window, for the raw score or for what was served."""
        return await ask(Question("report", *subject, window, view, segment, binning))

    @routes.get("/models/{model}/segments")
    async def segments(subject: Named, window: str = "all", view: ViewName = "raw") -> Response:
        """The main measures of every segment."""
        return await ask(Question("segments", *subject, window, view))

    @routes.get("/models/{model}/calibrator")
    async def calibrator(subject: Named, request: Request) -> Response:
        """The current map, with an ETag. A model not seen yet gets version 0, identity."""
        served = await current(subject)
        headers = {"ETag": served.etag, "Cache-Control": "no-cache"}
        if served.etag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return json_response(served.body, headers=headers)

    @routes.put("/models/{model}/calibrator", openapi_extra=takes(NewCalibrator))
    async def register(subject: Named, request: Request) -> Response:
        """Make a map that was fitted elsewhere the next version."""
        new: NewCalibrator = parse(await read_body(request, settings.max_body_bytes), NewCalibrator)
        try:
            checked = await run_in_threadpool(from_dict, {"method": new.method, "params": new.params})
        except ValueError as error:
            raise CalibwatchError(str(error)) from None
        return await carry_out(Order("register", *subject, None, checked.to_dict(), new.reason), request)

    @routes.post("/models/{model}/apply", openapi_extra=takes(Scores))
    async def apply(subject: Named, request: Request) -> Response:
        """Calibrate scores with the current map."""
        body = await read_body(request, settings.max_body_bytes)
        return json_response(await run_in_threadpool(_apply, await current(subject), body))

    @routes.delete("/models/{model}")
    async def delete(subject: Named, request: Request) -> Response:
        """Forget the model and all its history, or with `model_version` that version alone."""
        return await carry_out(Order("delete", *subject), request)

    def asking(about: About) -> Route:
        async def route(subject: Named) -> Response:
            return await ask(Question(about, *subject))

        return route

    def ordering(action: Action) -> Route:
        async def route(subject: Named, request: Request) -> Response:
            target: Target = parse(await read_body(request, settings.max_body_bytes), Target)
            return await carry_out(Order(action, *subject, target.version), request)

        return route

    for about, text in _QUESTIONS.items():
        path = "/models/{model}" + ("" if about == "status" else f"/{about}")
        routes.get(path, name=about, description=text)(asking(about))
    for action, text in _ORDERS.items():
        body = takes(Target, required=False) if action in ("rollback", "pin") else None
        routes.post(f"/models/{{model}}/{action}", name=action, description=text, openapi_extra=body)(
            ordering(action)
        )
    return routes


_QUESTIONS: dict[About, str] = {
    "status": "Drift state and why, the current version, and what became of every event.",
    "calibrators": "Every version, with why and on what it was fitted.",
    "incidents": "Drifts, when they began and when they cleared.",
    "decisions": "Every promotion, refusal and rollback, with its evidence.",
    "history": "The Brier terms over time.",
}
_ORDERS: dict[Action, str] = {
    "refit": "Refit now. 409 if no candidate does better on data that it was not fitted on.",
    "rollback": "Serve an earlier version's map again, as a new version.",
    "pin": "Keep a version current until it is unpinned.",
    "unpin": "Let refits be promoted again.",
    "approve": "Promote the map that is waiting for approval.",
}


def _apply(served: Served, body: bytes) -> bytes:
    scores: Scores = parse(body, Scores)
    given = [(name, values) for name, values in msgspec.structs.asdict(scores).items() if values is not None]
    if len(given) != 1:
        raise CalibwatchError("give exactly one of score, logit, scores, logits")
    (field, values), calibrator = given[0], calibrator_of(served.body)
    try:
        if field.endswith("s") and len(set(map(len, values))) > 1:
            raise ValueError("the rows differ in length")
        array = np.array(values, np.float64, ndmin=1)
        if array.size and served.width not in (0, array.shape[1] if array.ndim == 2 else 1):
            raise ValueError(f"this model has {served.width} value(s) per event")
        transform = calibrator.apply_logits if field.startswith("logit") else calibrator.apply
        result = (transform(array) if len(array) else array).reshape(np.shape(values))
    except ValueError as error:
        raise CalibwatchError(f"{field}: {error}") from None
    return to_json({"version": served.state[0], "served": result})

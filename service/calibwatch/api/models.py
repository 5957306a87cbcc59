"""The routes that read and steer models."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal
from urllib.parse import unquote

import msgspec
from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from calib_core.calibrators import from_dict
from calib_core.cells import Binning
from calibwatch.api import apply
from calibwatch.api.bodies import JSON, headers_of, json_response, parse, read_body, share_of, takes
from calibwatch.api.orders import Reason, Reasoned, actor_of, carry_out
from calibwatch.api.parameters import StrictRoute
from calibwatch.engine.records import Action
from calibwatch.errors import CalibwatchError
from calibwatch.intake.names import model_name, version_name
from calibwatch.intake.schema import MAX_NAME_LENGTH
from calibwatch.settings import Settings
from calibwatch.views.dates import Dates
from calibwatch.views.plain import to_json
from calibwatch.worker.published import Held, Published, Served, calibrator_of, choose
from calibwatch.worker.queries import About, Compare, KeptVersion, Order, Purge, Question, Survey
from calibwatch.worker.router import Router

QUICK_BYTES = 8 << 10
"""So few scores, through a map about as small, take less time than handing them to a thread."""
Subject = tuple[str, str | None]
ViewName = Literal["raw", "served"]
Route = Callable[..., Awaitable[Response]]


class NewCalibrator(msgspec.Struct, forbid_unknown_fields=True):
    method: str
    params: dict[str, Any] = {}
    offsets: dict[str, dict[str, Any]] | None = None
    reason: Reason = ""


# What `calibwatch fit` and GET .../calibrator say about a map, so that their output can be sent as it is.
_REMARKS = {
    "held_out_log_loss",
    "version",
    "status",
    "pinned",
    "at",
    "source",
    "fitted_on",
    "evidence",
    "flips",
}


class Target(Reasoned):
    version: apply.VersionNumber | None = None


class Verdict(Reasoned):
    proposal: Annotated[str, msgspec.Meta(max_length=100)] | None = None


def subject_of(model: str, model_version: str | None) -> Subject:
    try:
        return model_name(model), None if model_version is None else version_name(model_version)
    except ValueError as error:
        raise CalibwatchError(f"bad model name or version: {error}") from None


async def _subject(model: str, model_version: str | None = None) -> Subject:
    return subject_of(unquote(model), model_version)


def covered(
    window: str = "all",
    start: Annotated[str | None, Query(alias="from", description="The first UTC day of predictions.")] = None,
    end: Annotated[str | None, Query(alias="to", description="The UTC day after the last.")] = None,
) -> str | Dates:
    if start is None and end is None:
        return window
    if window != "all":
        raise CalibwatchError("give either window, or from and to")
    return Dates.of(start, end)


Named = Annotated[Subject, Depends(_subject)]
Covered = Annotated[str | Dates, Depends(covered)]


def model_routes(router: Router, settings: Settings) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["models"], route_class=StrictRoute)
    large = CapacityLimiter(2)

    async def ask(query: Question | Compare) -> Response:
        return json_response(await run_in_threadpool(router.ask, query))

    async def published_of(model: str) -> Published:
        published = router.published_here(model)
        return await run_in_threadpool(router.published_in_store, model) if published is None else published

    async def body_of(subject: Subject, served: Served, version: int | None) -> bytes:
        if version is None or version == served.state[0]:
            return served.body
        return await run_in_threadpool(router.ask, KeptVersion(*subject, version))

    @routes.get("/models")
    def list_models() -> Response:
        """Every model version's status. `complete` is false while some are moving between workers."""
        statuses, complete, problems = router.survey(Survey("models"))
        statuses.sort(key=lambda status: (status["model"], status["model_version"] or ""))
        return json_response(to_json({"models": statuses, "complete": complete, "problems": problems}))

    @routes.delete("/models", openapi_extra=takes(Reasoned, required=False))
    async def delete_many(
        request: Request,
        match: Annotated[str, Query(max_length=MAX_NAME_LENGTH)],
        max_events: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
        dry_run: bool = False,
    ) -> Response:
        """Forget every model whose name fits the shell pattern, if it has accepted at most `max_events`."""
        reason = parse(await read_body(request, settings.max_body_bytes), Reasoned).reason
        purge = Purge(match, max_events, dry_run, actor_of(request), reason)
        names, complete, _ = await run_in_threadpool(router.survey, purge)
        return json_response(
            to_json({"matched" if dry_run else "deleted": sorted(names), "complete": complete})
        )

    @routes.get("/dead-letters")
    def dead_letters(limit: Annotated[int, Query(ge=1)] = 100) -> Response:
        """The latest rejected events, newest first."""
        letters = router.survey(Survey("dead_letters")).items
        letters.sort(key=lambda letter: letter["at"])
        return json_response(to_json({"dead_letters": letters[::-1][:limit]}))

    @routes.get("/models/{model}/report")
    async def report(
        subject: Named,
        window: Covered,
        view: ViewName = "raw",
        segment: str | None = None,
        binning: Binning | None = None,
    ) -> Response:
        """Every measure over a window or some days' predictions, for the raw score or for what was served."""
        return await ask(Question("report", *subject, window, view, segment, binning))

    @routes.get("/models/{model}/segments")
    async def segments(subject: Named, window: Covered, view: ViewName = "raw") -> Response:
        """The main measures of every segment."""
        return await ask(Question("segments", *subject, window, view))

    @routes.get("/models/{model}/history")
    async def history(subject: Named, window: Covered) -> Response:
        """The Brier terms over time: in a window, or for each day of predictions."""
        return await ask(Question("history", *subject, window))

    @routes.get("/models/{model}/compare")
    async def compare(model: str, a: str, b: str) -> Response:
        """Which of two model versions is better on the ids that both scored. Empty is the unversioned one."""
        (name, old), (_, new) = (subject_of(unquote(model), each or None) for each in (a, b))
        return await ask(Compare(name, (old or "", new or "")))

    @routes.get("/models/{model}/calibrator")
    async def calibrator(
        subject: Named, request: Request, version: Annotated[int | None, Query(ge=0, lt=2**31)] = None
    ) -> Response:
        """The current map, with an ETag, or a kept `version`. A model not seen yet gets 0, identity."""
        published = await published_of(subject[0])
        served = choose(subject[0], published, subject[1])
        if version is not None:
            return json_response(await body_of(subject, served, version))
        headers, etag = (
            {"ETag": served.etag, "Cache-Control": "no-cache"},
            headers_of(request).get("if-none-match", ""),
        )
        if served.etag in etag:
            return Response(status_code=304, headers=headers)
        if (held := Held.of(etag)) and held.version and not held.is_known_in(published):
            await run_in_threadpool(router.refuse_if_lost, *subject, held, served)
        return json_response(served.body, headers=headers)

    @routes.put("/models/{model}/calibrator", openapi_extra=takes(NewCalibrator))
    async def register(subject: Named, request: Request) -> Response:
        """Make a map that was fitted elsewhere the next version."""
        new = await run_in_threadpool(_new_calibrator, await read_body(request, settings.max_body_bytes))
        return await carry_out(router, Order("register", *subject, None, *new), request)

    @routes.post("/models/{model}/apply", name="apply", openapi_extra=takes(apply.Scores))
    async def apply_map(subject: Named, request: Request) -> Response:
        """Calibrate scores with the current map, or with a kept `version`."""
        body = await read_body(request, settings.max_body_bytes)
        served = choose(subject[0], await published_of(subject[0]), subject[1])
        is_quick = len(body) < QUICK_BYTES and len(served.body) < 2 * QUICK_BYTES
        if is_quick and served.width < 2 and (few := apply.few_served(body, calibrator_of(served.body))):
            return json_response(to_json({"version": served.state[0], "served": few}))
        is_small = len(body) < apply.PIECE_BYTES
        asked = apply.read(body) if is_small else await run_sync(apply.read, body, limiter=large)
        view = await body_of(subject, served, asked.version)
        if is_quick and view is served.body:
            pieces = apply.calibrate(asked, calibrator_of(view), served.width)
        else:
            pieces = await run_sync(
                lambda: apply.calibrate(asked, calibrator_of(view), served.width),
                limiter=None if is_small else large,
            )
        share_of(request).grow(sum(piece.nbytes for piece in pieces))
        parts = apply.answer(served.state[0] if asked.version is None else asked.version, pieces)
        return json_response(b"".join(parts)) if is_small else StreamingResponse(parts, media_type=JSON)

    @routes.delete("/models/{model}", openapi_extra=takes(Reasoned, required=False))
    async def delete(subject: Named, request: Request) -> Response:
        """Forget the model, or with `model_version` that version alone. The audit log keeps its history."""
        reason = parse(await read_body(request, settings.max_body_bytes), Reasoned).reason
        return await carry_out(router, Order("delete", *subject, reason=reason), request)

    def asking(about: About) -> Route:
        async def route(subject: Named) -> Response:
            return await ask(Question(about, *subject))

        return route

    def ordering(action: Action, kind: type[Reasoned]) -> Route:
        async def route(subject: Named, request: Request) -> Response:
            given = parse(await read_body(request, settings.max_body_bytes), kind)
            return await carry_out(router, Order(action, *subject, **msgspec.structs.asdict(given)), request)

        return route

    for about, text in _QUESTIONS.items():
        path = "/models/{model}" + ("" if about == "status" else f"/{about}")
        routes.get(path, name=about, description=text)(asking(about))
    for action, text in _ORDERS.items():
        kind = _BODIES.get(action, Reasoned)
        body = takes(kind, required=False)
        routes.post(f"/models/{{model}}/{action}", name=action, description=text, openapi_extra=body)(
            ordering(action, kind)
        )
    return routes


_QUESTIONS: dict[About, str] = {
    "status": "Drift state and why, the current version, and what became of every event.",
    "calibrators": "Every version, with why and on what it was fitted.",
    "incidents": "Drifts, when they began and when they cleared.",
    "decisions": "Every promotion, refusal and rollback, with its evidence.",
}
_ORDERS: dict[Action, str] = {
    "refit": "Refit now. 409 if no candidate does better on data that it was not fitted on.",
    "rollback": "Serve an earlier version's map again, as a new version.",
    "pin": "Keep a version current until it is unpinned.",
    "unpin": "Let refits be promoted again.",
    "approve": "Promote exactly this `proposal`. 409 if it no longer waits, or if the call is ambiguous.",
    "reject": "Turn down this `proposal`.",
}
_BODIES: dict[Action, type[Reasoned]] = {
    "rollback": Target,
    "pin": Target,
    "approve": Verdict,
    "reject": Verdict,
}


def _new_calibrator(body: bytes) -> tuple[dict[str, Any], str]:
    """The map, checked, and the reason for it."""
    fields = {name: value for name, value in parse(body, dict[str, Any]).items() if name not in _REMARKS}
    try:
        new = msgspec.convert(fields, NewCalibrator)
        return from_dict(msgspec.structs.asdict(new)).to_dict(), new.reason
    except ValueError as error:
        raise CalibwatchError(str(error)) from None

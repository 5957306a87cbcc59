"""The routes of change control: the audit log, a model's settings, and what served a prediction."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from calibwatch.api.bodies import json_response, parse, read_body, takes
from calibwatch.api.models import Named, subject_of
from calibwatch.api.orders import Reasoned, carry_out
from calibwatch.api.parameters import StrictRoute
from calibwatch.audit.reading import page
from calibwatch.engine.run_time_settings import checked
from calibwatch.errors import CalibwatchError
from calibwatch.settings import Settings
from calibwatch.store.base import Store
from calibwatch.views.plain import to_json
from calibwatch.worker.queries import OnePrediction, Order, Refresh, SettingsInForce
from calibwatch.worker.router import Router


def control_routes(store: Store, router: Router, settings: Settings) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["change control"], route_class=StrictRoute)

    @routes.get("/audit")
    def audit(
        model: str | None = None,
        after: Annotated[str, Query(description="The `next` or `cursor` of an earlier page.")] = "",
        limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    ) -> Response:
        """Every decision and command, oldest first. `next` is null on the last page."""
        name = None if model is None else subject_of(model, None)[0]
        if not after:
            router.survey(Refresh())
        return json_response(to_json(page(store, after, limit, name)))

    @routes.get("/models/{model}/settings", name="settings")
    def settings_in_force(subject: Named) -> Response:
        """Each setting's value, and where it came from."""
        return json_response(router.ask(SettingsInForce(_whole_model(subject))))

    @routes.patch("/models/{model}/settings", openapi_extra=takes(dict[str, Any]))
    async def change_settings(subject: Named, request: Request) -> Response:
        """Change settings, by name, with a `reason`. A null resets one to what is configured."""
        asked = parse(await read_body(request, settings.max_body_bytes), dict[str, Any])
        reason = parse(msgspec.json.encode({"reason": asked.pop("reason", "")}), Reasoned).reason
        order = Order("settings", _whole_model(subject), reason=reason, settings=checked(asked))
        answer = await carry_out(router, order, request)
        await run_in_threadpool(router.survey, Refresh())
        return answer

    @routes.get("/models/{model}/prediction")
    def prediction(subject: Named, asked: Annotated[str, Query(alias="id", min_length=1)]) -> Response:
        """Which version served the prediction with this id, and what it served."""
        return json_response(router.ask(OnePrediction(*subject, asked)))

    return routes


def _whole_model(subject: tuple[str, str | None]) -> str:
    if subject[1]:
        raise CalibwatchError("all versions of a model share its settings; leave out model_version")
    return subject[0]

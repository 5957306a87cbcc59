"""What every steering call has: a reason, the name of whoever made it, and perhaps an idempotency key."""

from typing import Annotated

import msgspec
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from xxhash import xxh3_128_digest

from calibwatch.api.bodies import json_response
from calibwatch.worker.queries import Order
from calibwatch.worker.router import Router

Reason = Annotated[str, msgspec.Meta(max_length=1000)]


class Reasoned(msgspec.Struct, forbid_unknown_fields=True):
    reason: Reason = ""


def actor_of(request: Request) -> str:
    actor: str = request.scope["calibwatch.actor"]
    return actor


async def carry_out(router: Router, order: Order, request: Request) -> Response:
    """The same order with the same ``Idempotency-Key`` is carried out once."""
    order.actor = actor_of(request)
    if key := request.headers.get("idempotency-key"):
        order.key = xxh3_128_digest(msgspec.json.encode(msgspec.structs.replace(order, key=key.encode())))
    return json_response(await run_in_threadpool(router.ask, order))

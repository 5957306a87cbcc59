"""What is wrong with a worker that still answers. Each shows in the log, the status and a metric."""

import time
from typing import Literal, get_args

import structlog

Kind = Literal[
    "engine_stalled",
    "state_lost",
    "writes_lost",
    "maps_lost",
    "models_full",
    "shared_url",
    "source_failing",
    "webhook_failing",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
logger = structlog.get_logger()


class Problems:
    """A problem stands for a time after it was last noted. Safe from any thread."""

    def __init__(self) -> None:
        self._noted: dict[Kind, tuple[str, float]] = {}

    def note(self, kind: Kind, detail: str, seconds: float) -> None:
        if kind not in self.standing():
            logger.error(kind.replace("_", " "), detail=detail)
        self._noted[kind] = detail, time.monotonic() + seconds

    def clear(self, kind: Kind) -> None:
        self._noted.pop(kind, None)

    def note_models_full(self, max_models: int) -> str:
        detail = f"new models are refused at max_models={max_models}; delete those not in use, or raise it"
        self.note("models_full", detail, 600)
        return detail

    def standing(self) -> dict[Kind, str]:
        now = time.monotonic()
        return {kind: detail for kind, (detail, until) in self._noted.copy().items() if until > now}

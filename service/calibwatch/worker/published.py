"""The current calibrators as they are served, ready to send without a lock or any work."""

from functools import lru_cache

import msgspec
import structlog
from xxhash import xxh3_64_hexdigest

from calib_core.calibrators import Calibrator, from_dict
from calibwatch.engine.commands import choose_version
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.formats import saved
from calibwatch.views.history import calibrator_view
from calibwatch.views.plain import to_json

logger = structlog.get_logger()


class Served(msgspec.Struct, frozen=True):
    """``state`` is (version, alarm, retrain, pinned): the body changes only when it does."""

    state: tuple[int, bool, bool, bool]
    width: int
    body: bytes
    etag: str

    @staticmethod
    def of(model_version: ModelVersion, width: int) -> "Served":
        body = to_json(calibrator_view(model_version))
        return Served(_state(model_version), width, body, f'"{xxh3_64_hexdigest(body)}"')


Published = dict[str, Served]
"""By model version."""


def published_key(model: str) -> str:
    return saved.key("published", model)


def publish(name: str, model: MonitoredModel | None, before: Published | None) -> Published:
    """Returns ``before`` itself if nothing has changed."""
    model_versions, width = (model.model_versions, model.ledger.width) if model else ({}, 0)
    after = {}
    for version, model_version in model_versions.items():
        served = before.get(version) if before else None
        if served is None or served.state != _state(model_version) or served.width != width:
            if served:
                facts = dict(
                    zip(("version", "alarm", "retrain", "pinned"), _state(model_version), strict=True)
                )
                logger.info("calibrator changed", model=name, model_version=version, **facts)
            served = Served.of(model_version, width)
        after[version] = served
    return before if before is not None and after == before else after


def choose(model: str, published: Published, asked: str | None) -> Served:
    """A model or version that has not been seen yet starts at identity."""
    return published.get(choose_version(model, list(published), asked), _IDENTITY)


@lru_cache(maxsize=256)
def calibrator_of(body: bytes) -> Calibrator:
    view = msgspec.json.decode(body)
    return from_dict({"method": view["method"], "params": view["params"]})


def _state(model_version: ModelVersion) -> tuple[int, bool, bool, bool]:
    status = model_version.watch.status()
    return model_version.watch.current.version, status.alarm, status.retrain, status.pinned


_IDENTITY = Served.of(ModelVersion.start(0, 1, 0), 0)

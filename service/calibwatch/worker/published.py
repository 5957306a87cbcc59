"""The current calibrators as they are served, ready to send without a lock or any work."""

import re
from functools import lru_cache
from typing import NamedTuple

import msgspec
import structlog
from xxhash import xxh3_64_hexdigest

from calib_core.calibrators import Calibrator, from_dict
from calib_core.watch import Version
from calibwatch.engine.commands import choose_version
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import ModelVersion
from calibwatch.formats import saved
from calibwatch.views.history import calibrator_view
from calibwatch.views.plain import to_json

_ETAG = re.compile(r'"(\d{1,12})-(\d{1,10})-([01])-[0-9a-f]+"')
logger = structlog.get_logger()


class Served(msgspec.Struct, frozen=True):
    """``state`` is (version, invalid, retrain, pinned)."""

    state: tuple[int, bool, bool, bool]
    width: int
    body: bytes
    etag: str

    @staticmethod
    def of(model_version: ModelVersion, width: int) -> "Served":
        body, state = to_json(calibrator_view(model_version)), _state(model_version)
        etag = f'"{int(model_version.head.created_at)}-{state[0]}-{state[3]:d}-{xxh3_64_hexdigest(body)}"'
        return Served(state, width, body, etag)


Published = dict[str, Served]
"""By model version."""


class Held(NamedTuple):
    """What an ETag tells of a map. Versions start again with each life of a model, hence ``created_at``."""

    created_at: int
    version: int
    pinned: bool

    @staticmethod
    def of(etag: str) -> "Held | None":
        match = _ETAG.search(etag)
        return Held(int(match[1]), int(match[2]), match[3] == "1") if match else None

    def is_known_in(self, published: Published) -> bool:
        """Whether this map, or one that followed it, is there."""
        tags = filter(None, (Held.of(served.etag) for served in published.values()))
        return any(tag.created_at == self.created_at and tag.version >= self.version for tag in tags)

    def gives_way_to(self, served: Served) -> bool:
        """A person's choice replaces a map that the store has lost. So does a refit, unless it is pinned."""
        version, _, _, pinned = served.state
        if pinned or msgspec.json.decode(served.body)["source"] == "registered":
            return True
        return version > 0 and not self.pinned


class Publisher:
    """Builds a body again only when what it was built from has changed."""

    def __init__(self) -> None:
        self._built: dict[str, dict[str, tuple[Version, Served]]] = {}

    def changes(self, name: str, model: MonitoredModel | None) -> Published | None:
        """None if nothing has changed since the last call."""
        model_versions, width = (model.model_versions, model.ledger.width) if model else ({}, 0)
        is_same = name in self._built and self._built[name].keys() == model_versions.keys()
        before, after = self._built.pop(name, {}), {}
        for version, model_version in model_versions.items():
            current, state = model_version.watch.current, _state(model_version)
            source, served = before.get(version, (None, None))
            # Not by number: a model that was deleted and made again repeats its numbers.
            if served is None or source is not current or (served.state, served.width) != (state, width):
                if served:
                    facts = dict(zip(("version", "invalid", "retrain", "pinned"), state, strict=True))
                    logger.info("calibrator changed", model=name, model_version=version, **facts)
                served, is_same = Served.of(model_version, width), False
            after[version] = current, served
        if model:
            self._built[name] = after
        return None if is_same else {version: served for version, (_, served) in after.items()}


def published_key(model: str) -> str:
    return saved.key("published", model)


def choose(model: str, published: Published, asked: str | None) -> Served:
    """A model or version that has not been seen yet starts at identity."""
    return published.get(choose_version(model, list(published), asked), _IDENTITY)


@lru_cache(maxsize=256)
def calibrator_of(body: bytes) -> Calibrator:
    return from_dict(msgspec.json.decode(body))


def _state(model_version: ModelVersion) -> tuple[int, bool, bool, bool]:
    status = model_version.watch.status()
    return model_version.watch.current.version, status.is_invalid, status.retrain, status.pinned


_IDENTITY = Served.of(ModelVersion.start(0, 1, 0), 0)

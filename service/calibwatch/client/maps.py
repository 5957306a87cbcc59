"""Keep one model's calibrator current. Whatever goes wrong, the last good one stays in use.

That includes a service that has lost its store, which can tell so from the map's ETag, and answers 409.
"""

import hashlib
import os
import uuid
from pathlib import Path
from typing import Any

import httpx
import msgspec

from calib_core.calibrators import Calibrator, Identity, from_dict
from calibwatch.client.sender import describe
from calibwatch.connection import model_path

UNCALIBRATED: tuple[int, Calibrator] = (0, Identity())


class _Answer(msgspec.Struct):
    version: int
    method: str
    params: dict[str, Any]
    offsets: dict[str, Any] | None = None


class _Kept(msgspec.Struct):
    """A map's file. The names are for whoever looks into it."""

    model: str
    model_version: str
    etag: str | None
    calibrator: _Answer


class CachedMap:
    """``current`` is replaced whole, so a reader never pairs one version's number with another's map."""

    def __init__(self, model: str, model_version: str | None, folder: Path | None) -> None:
        self.current = UNCALIBRATED
        self.is_settled = False
        """The service has given a map, or has been tried and the file had one."""
        self._names = model, model_version or ""
        name = hashlib.sha256(repr(self._names).encode()).hexdigest()[:32]
        self._file = folder / f"{name}.json" if folder else None
        self._kept: _Kept | None = None
        self._written: _Kept | None = None

    @property
    def has_map(self) -> bool:
        return self._kept is not None

    def load(self) -> str | None:
        """Take up the map that an earlier process left. Returns what went wrong, if anything did."""
        try:
            if self._file and self._file.exists():
                self._take(msgspec.json.decode(self._file.read_bytes(), type=_Kept))
                self._written = self._kept
        except (OSError, ValueError) as error:
            return f"cannot read the calibrator in {self._file}: {error}"
        return None

    def refresh(self, http: httpx.Client) -> str | None:
        """What went wrong, if anything did."""
        problem = self._fetch(http)
        problem = f"cannot refresh a calibrator: {problem}" if problem else self._write()
        self.is_settled = self.has_map
        return problem

    def _fetch(self, http: httpx.Client) -> str | None:
        model, model_version = self._names
        try:
            response = http.get(
                model_path(model) + "/calibrator",
                # Always sent: left out, it could select the map of the model's only named version.
                params={"model_version": model_version},
                headers={"If-None-Match": self._kept.etag} if self._kept and self._kept.etag else {},
            )
            if response.status_code == httpx.codes.OK:
                answer = msgspec.json.decode(response.content, type=_Answer)
                self._take(_Kept(model, model_version, response.headers.get("ETag"), answer))
            elif response.status_code != httpx.codes.NOT_MODIFIED:
                return describe(response)
        except (httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError, ValueError) as error:
            return describe(error)
        return None

    def _take(self, kept: _Kept) -> None:
        answer = kept.calibrator
        self.current = answer.version, from_dict(msgspec.structs.asdict(answer))
        self._kept = kept

    def _write(self) -> str | None:
        """By renaming, since the processes of one server share the file."""
        if not self._file or self._written is self._kept:
            return None
        draft = self._file.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("wb") as file:
                    file.write(msgspec.json.encode(self._kept))
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(self._file)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            return f"cannot keep the calibrator in {self._file}: {error}"
        self._written = self._kept
        return None

"""Keep one model's calibrator current. Whatever goes wrong, the last good one stays in use."""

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


class CachedMap:
    """``current`` is replaced whole, so a reader never pairs one version's number with another's map."""

    def __init__(self, model: str, model_version: str | None) -> None:
        self.current = UNCALIBRATED
        self.fetched = False
        self._path = model_path(model) + "/calibrator"
        # Always sent: left out, it could select the map of the model's only named version.
        self._query = {"model_version": model_version or ""}
        self._etag: str | None = None

    def refresh(self, http: httpx.Client) -> str | None:
        """What went wrong, if anything did."""
        try:
            headers = {"If-None-Match": self._etag} if self._etag else {}
            response = http.get(self._path, params=self._query, headers=headers)
            if response.status_code == httpx.codes.NOT_MODIFIED:
                return None
            if response.status_code != httpx.codes.OK:
                return describe(response)
            answer = msgspec.json.decode(response.content, type=_Answer)
            calibrator = from_dict({"method": answer.method, "params": answer.params})
        except (httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError, ValueError) as error:
            return describe(error)
        self.current = (answer.version, calibrator)
        self._etag = response.headers.get("ETag")
        self.fetched = True
        return None

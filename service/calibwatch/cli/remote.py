"""How commands reach a running service."""

from typing import Annotated, Any

import httpx
import typer

from calibwatch.connection import DEFAULT_URL, connect
from calibwatch.errors import CalibwatchError, ConflictError, NotFoundError, OverloadedError, UnavailableError

__all__ = ["DEFAULT_URL", "Remote", "Token", "Url"]

Url = Annotated[str, typer.Option("--url", envvar="CALIBWATCH_URL", help="Where the service listens.")]
Token = Annotated[
    str | None,
    typer.Option("--token", envvar="CALIBWATCH_TOKEN", show_default=False, help="The service's token."),
]

_ERRORS = {error.status: error for error in (NotFoundError, ConflictError, OverloadedError, UnavailableError)}


class Remote:
    """One connection to the service, whose every failure is a ``CalibwatchError``."""

    def __init__(self, url: str = DEFAULT_URL, token: str | None = None) -> None:
        self._http = connect(url, token, timeout_seconds=120)
        self._where = self._http.base_url.copy_with(userinfo=b"")

    def __enter__(self) -> "Remote":
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def request(self, method: str, path: str, **options: Any) -> Any:
        """The parsed answer. A batch whose every event was rejected is an answer too, with its reasons."""
        try:
            response = self._http.request(method, path, **options)
        except httpx.HTTPError as error:
            raise UnavailableError(
                f"no answer from {self._where} ({error}); start `calibwatch serve`, or set --url"
            ) from None
        failure = _ERRORS.get(response.status_code, CalibwatchError)
        try:
            body = response.json() if response.status_code != httpx.codes.NO_CONTENT else {}
        except ValueError:
            body = None
        if not isinstance(body, dict):
            hint = "see its log" if response.is_server_error else "is it calibwatch?"
            raise failure(f"{self._where} answered {response.status_code} without JSON; {hint}")
        if response.is_success or "rejected" in body:
            return body
        detail = str(body.get("detail", f"{self._where} answered {response.status_code}"))
        if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            detail += " (set CALIBWATCH_TOKEN or --token)"
        raise failure(detail)

"""How commands reach a running service."""

import ssl
from typing import Annotated, Any

import httpx
import typer

from calibwatch.errors import CalibwatchError, ConflictError, NotFoundError, OverloadedError, UnavailableError

DEFAULT_URL = "http://127.0.0.1:8750"
TIMEOUT = httpx.Timeout(120, connect=5)

Url = Annotated[str, typer.Option("--url", envvar="CALIBWATCH_URL", help="Where the service listens.")]
Token = Annotated[
    str | None,
    typer.Option("--token", envvar="CALIBWATCH_TOKEN", show_default=False, help="The service's token."),
]

_ERRORS = {error.status: error for error in (NotFoundError, ConflictError, OverloadedError, UnavailableError)}


class Remote:
    """One connection to the service, whose every failure is a ``CalibwatchError``."""

    def __init__(self, url: str = DEFAULT_URL, token: str | None = None) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise CalibwatchError(f"--url must look like {DEFAULT_URL}")
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise CalibwatchError("--token may hold only printable ASCII characters")
        self._where = address.copy_with(userinfo=b"")
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=TIMEOUT,
            verify=ssl.create_default_context(),
            trust_env=False,
        )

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
        try:
            body = response.json() if response.content else {}
        except ValueError:
            body = None
        if not isinstance(body, dict):
            raise _ERRORS.get(response.status_code, CalibwatchError)(
                f"{self._where} answered {response.status_code} without a JSON object; is it calibwatch?"
            )
        if response.is_success or "rejected" in body:
            return body
        detail = str(body.get("detail", f"{self._where} answered {response.status_code}"))
        if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            detail += " (set CALIBWATCH_TOKEN or --token)"
        raise _ERRORS.get(response.status_code, CalibwatchError)(detail)

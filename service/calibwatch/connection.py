"""The HTTP connection to a service, shared by the commands and the Python client."""

import functools
import ssl
from urllib.parse import quote

import httpx

from calibwatch.errors import CalibwatchError

DEFAULT_URL = "http://127.0.0.1:8750"

_tls_context = functools.cache(ssl.create_default_context)


def connect(url: str, token: str | None, timeout_seconds: float) -> httpx.Client:
    """Proxy variables are ignored: they are meant for the internet, and would be handed the token."""
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise CalibwatchError(f"the service's URL must look like {DEFAULT_URL}")
    token = (token or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise CalibwatchError("a token may hold only printable ASCII characters")
    return httpx.Client(
        base_url=address,
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=httpx.Timeout(timeout_seconds, connect=5),
        verify=_tls_context(),
        trust_env=False,
    )


def model_path(model: str) -> str:
    """Dots are escaped too, or a model called ``..`` would be read as a step up the path."""
    return "/v1/models/" + quote(model, safe="").replace(".", "%2E")

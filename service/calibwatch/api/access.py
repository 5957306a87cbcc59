"""Who may do what: tokens, and without them, only programs and pages of this machine's own origin."""

import base64
import hmac
import ipaddress
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from starlette.datastructures import URL

from calibwatch.errors import CalibwatchError
from calibwatch.settings import ADMIN, ANONYMOUS, Settings
from calibwatch.worker.router import PEER_PATH

SHORTEST_TOKEN = 16
Role = Literal["read", "ingest", "admin"]
_CALIBRATOR = re.compile(r"/v1/models/[^/]+/calibrator")
_APPLY = re.compile(r"/v1/models/[^/]+/apply")


class DeniedError(CalibwatchError):
    status = 403


class UnidentifiedError(DeniedError):
    status = 401


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Access:
    def __init__(self, settings: Settings) -> None:
        given = {"read": settings.read_token, "ingest": settings.ingest_token, "admin": settings.admin_token}
        self._roles = {role for role, token in given.items() if token}
        holders = [(role, role, token) for role, token in given.items() if token]
        holders += [("admin", name, token) for name, token in settings.admin_tokens.items()]
        self._holders = [(role, name, token.get_secret_value().encode()) for role, name, token in holders]
        tokens = [token for *_, token in self._holders]
        if not all(tokens):
            raise CalibwatchError("one of admin_tokens is empty")
        if settings.admin_tokens and "admin" not in self._roles:
            raise CalibwatchError("set admin_token beside admin_tokens: workers use it with one another")
        if tokens and "admin" not in self._roles:
            raise CalibwatchError("set admin_token too: without it anyone could change the calibrators")
        if not is_loopback(settings.host) and (
            len(self._roles) < len(given) or min(map(len, tokens)) < SHORTEST_TOKEN
        ):
            raise CalibwatchError(
                f"to listen on {settings.host}, set read_token, ingest_token and admin_token, and give every "
                f"token at least {SHORTEST_TOKEN} characters: whoever can write can change production's "
                "probabilities"
            )
        if len(set(tokens)) < len(tokens):
            raise CalibwatchError("read_token, ingest_token, admin_token and admin_tokens must differ")

    def check(self, method: str, path: str, headers: Mapping[str, str]) -> str:
        """Returns the caller's name."""
        if path in ("/healthz", "/readyz"):
            return ANONYMOUS
        roles = _roles_allowed(method, path)
        _refuse_other_origins(method, headers)
        if roles[0] not in self._roles:
            if not _names_loopback(headers.get("host", "")):
                raise DeniedError(
                    "without a token, the service answers only to localhost or a loopback address"
                )
            return ANONYMOUS
        token = _token(method, headers.get("authorization", ""))
        held = [(role, name) for role, name, known in self._holders if hmac.compare_digest(token, known)]
        if not held:
            raise UnidentifiedError(f"this call needs the {roles[0]} token, as Authorization: Bearer")
        role, name = held[0]
        if role not in roles:
            raise DeniedError(f"this call needs the {roles[0]} token")
        if name != ADMIN and path == PEER_PATH:
            raise DeniedError("this call is for workers, since it acts under any name")
        return name


@lru_cache(maxsize=256)
def _roles_allowed(method: str, path: str) -> tuple[Role, ...]:
    if method in ("GET", "HEAD") or (method == "POST" and _APPLY.fullmatch(path)):
        return ("read", "ingest", "admin") if _CALIBRATOR.fullmatch(path) else ("read", "admin")
    return ("ingest", "admin") if path in ("/v1/events", "/v1/batches", "/v1/history") else ("admin",)


def _refuse_other_origins(method: str, headers: Mapping[str, str]) -> None:
    """A link from elsewhere may open the page, since the page that held the link learns nothing from it."""
    origin = headers.get("origin")
    is_foreign = origin is not None and origin.partition("://")[2] != headers.get("host")
    is_foreign = is_foreign or headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if is_foreign and not (method == "GET" and headers.get("sec-fetch-dest") == "document"):
        raise DeniedError("a page from another origin cannot call this service")


@lru_cache(maxsize=16)
def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(URL(f"//{host}").hostname)
    except ValueError:
        return False


def _token(method: str, authorization: str) -> bytes:
    """A browser gives the token as a password. It then sends that unasked, so it counts only for reading."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic" and method == "GET":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip().encode("latin-1") if scheme.lower() == "bearer" else b""

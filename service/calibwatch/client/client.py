"""The client's life: its settings, and what happens to it when the process forks or exits."""

import atexit
import functools
import multiprocessing.util
import os
from pathlib import Path
from typing import Self

from calibwatch.client import values
from calibwatch.client.background import Background, Options
from calibwatch.client.model import Model
from calibwatch.client.outbox import Stats
from calibwatch.connection import DEFAULT_URL, connect
from calibwatch.errors import CalibwatchError

REQUEST_TIMEOUT_SECONDS = 15


class Client:
    """One per process is enough, for any number of models, threads and tasks.

    ``url``, ``token`` and ``map_dir`` default to ``CALIBWATCH_URL``, ``CALIBWATCH_TOKEN`` and
    ``CALIBWATCH_MAP_DIR``. Settings that can never work raise here; a service that is down does not.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        map_dir: str | os.PathLike[str] | None = None,
        max_buffer_mb: float = 64,
        send_interval_seconds: float = 1,
        refresh_interval_seconds: float = 10,
        close_timeout_seconds: float = 5,
    ) -> None:
        if not (max_buffer_mb > 0 and send_interval_seconds > 0 and refresh_interval_seconds > 0):
            raise CalibwatchError("max_buffer_mb and the two intervals must be above 0")
        url = url or os.environ.get("CALIBWATCH_URL") or DEFAULT_URL
        token = token or os.environ.get("CALIBWATCH_TOKEN")
        map_dir = map_dir or os.environ.get("CALIBWATCH_MAP_DIR")
        open_connection = functools.partial(connect, url, token, REQUEST_TIMEOUT_SECONDS)
        self._close_timeout_seconds = close_timeout_seconds
        self._background = Background(
            Options(
                open_connection,
                int(max_buffer_mb * 1e6),
                send_interval_seconds,
                refresh_interval_seconds,
                Path(map_dir).absolute() if map_dir else None,
            )
        )
        self._background.start()
        _open_clients.add(self)

    def model(self, name: str, version: str | int | None = None) -> Model:
        """One training of one model. Its calibrator is fetched in the background from now on."""
        try:
            name = values.text("a model's name", name)
            model_version = None if version is None else values.text("a model's version", version)
        except (TypeError, ValueError) as error:
            raise CalibwatchError(str(error)) from None
        if not name:
            raise CalibwatchError("a model's name cannot be empty")
        return Model(name, model_version or None, self._background)

    def stats(self) -> Stats:
        return self._background.outbox.stats()

    def flush(self, timeout_seconds: float = 5) -> bool:
        """Block until the service has answered for everything logged so far; False if time ran out."""
        return self._background.outbox.flush(timeout_seconds)

    def close(self) -> None:
        """Flush within ``close_timeout_seconds`` and stop. It runs by itself when Python exits."""
        _open_clients.discard(self)
        self._background.stop(self._close_timeout_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_open_clients: set[Client] = set()


def _close_all() -> None:
    for client in list(_open_clients):
        client.close()


def _reset_all() -> None:
    for client in _open_clients:
        client._background.reset()


def _close_when_multiprocessing_ends(_: object = None) -> None:
    """Its forked workers leave by ``os._exit``, past ``atexit``, and each begins with no finalizers."""
    multiprocessing.util.Finalize(None, _close_all, exitpriority=0)


atexit.register(_close_all)
_close_when_multiprocessing_ends()
multiprocessing.util.register_after_fork(Client, _close_when_multiprocessing_ends)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)

"""Where the log and the state are kept. ``base`` has the contract; each store is one module."""

from importlib import import_module

from calibwatch.errors import CalibwatchError, DamagedStateError
from calibwatch.settings import Settings
from calibwatch.store.base import Store

# Modules are named, not imported, so that a store's driver loads only when it is used.
_MODULE_OF_SCHEME = {
    "sqlite": "calibwatch.store.sqlite",
    "redis": "calibwatch.store.redis",
    "rediss": "calibwatch.store.redis",
}


def open_store(settings: Settings, *, read_only: bool = False) -> Store:
    """Open the store that ``settings.store`` names, creating it on first use.

    With ``read_only`` it must exist already, nothing is written, and a worker may be running on it.
    """
    scheme, _, _ = settings.store.get_secret_value().partition("://")
    if scheme not in _MODULE_OF_SCHEME:
        raise CalibwatchError("store must be sqlite:///PATH, redis://HOST:PORT or rediss://HOST:PORT")
    store: Store = import_module(_MODULE_OF_SCHEME[scheme]).connect(settings, read_only=read_only)
    if store.is_restoring():
        store.close()
        raise DamagedStateError(
            "a restore into this store has not finished; if it was interrupted, "
            "delete the SQLite file or the store's Redis keys and restore again"
        )
    return store

"""Run-time settings as every worker's intake needs them, whichever worker owns the model."""

import threading

import msgspec

from calibwatch.engine.run_time_settings import Changed
from calibwatch.formats.codec import decode
from calibwatch.settings import ModelSettings, Policies
from calibwatch.store.base import Store

SETTINGS_KEY = "settings"
_USED_BY_INTAKE = ("classes",)


class SharedSettings(msgspec.Struct):
    """What a partition's owner publishes under ``SETTINGS_KEY``."""

    models: dict[str, Changed]

    @staticmethod
    def of(changed: dict[str, Changed]) -> "SharedSettings":
        used = {model: {k: own[k] for k in _USED_BY_INTAKE if k in own} for model, own in changed.items()}
        return SharedSettings({model: own for model, own in used.items() if own})


class IntakePolicies:
    def __init__(self, store: Store, configured: Policies) -> None:
        self._store, self._configured, self._current = store, configured, configured
        self._read: list[bytes | None] = []
        self._refreshing = threading.Lock()

    def current(self) -> Policies:
        """No event is taken before they have been read once."""
        if not self._read:
            self.refresh()
        return self._current

    def refresh(self) -> None:
        with self._refreshing:
            store, configured = self._store, self._configured
            read = [next(store.get(number, [SETTINGS_KEY])) for number in range(store.partitions)]
            if read != self._read:
                overrides = {
                    name: ModelSettings.model_validate(configured.of(name).model_dump() | own)
                    for data in filter(None, read)
                    for name, own in decode(data, SharedSettings).models.items()
                }
                self._current = configured.model_copy(update={"overrides": configured.overrides | overrides})
                self._read = read

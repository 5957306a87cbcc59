"""What the intake knows of the models, so that a sender hears of what the engine would refuse."""

import threading
from collections import defaultdict
from collections.abc import Collection, Container, Iterable

from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.records import partition_of
from calibwatch.formats.codec import decode
from calibwatch.store.base import Store
from calibwatch.worker.published import Published, published_key


class ModelCatalog:
    def __init__(self, store: Store, max_models: int) -> None:
        self._store, self.max_models = store, max_models
        self.widths: dict[str, int] = {}
        """0 before any score, and for other workers' models, whose width could change unseen."""
        self.spare: set[str] = set()
        """Idle junk. A new model is let in on its account, and it is evicted afterwards."""
        self._admitting = threading.Lock()

    def expect(self, name: str, width: int) -> None:
        """Note a model whose first events are in the log."""
        if name and not self.widths.get(name):
            self.widths[name] = width

    def admit(self, name: str) -> bool:
        """Take a place for the model, unless there is none."""
        with self._admitting:
            if name in self.widths or len(self.widths) < self.max_models + len(self.spare):
                self.expect(name, 0)
            return name in self.widths

    def update(self, name: str, model: MonitoredModel | None) -> None:
        self.spare.discard(name)
        if model:
            self.widths[name] = model.ledger.width
        else:
            self.widths.pop(name, None)

    def disown(self, names: Collection[str]) -> None:
        self.widths.update(dict.fromkeys(names, 0))

    def look_up(self, names: Iterable[str]) -> dict[str, int]:
        """The widths of those that any worker has published."""
        by_partition, widths = defaultdict(list), {}
        for name in names:
            by_partition[partition_of(name, self._store.partitions)].append(name)
        for number, own in by_partition.items():
            for name, data in zip(own, self._store.get(number, list(map(published_key, own))), strict=True):
                if data:
                    widths[name] = max(served.width for served in decode(data, Published).values())
        return widths

    def forget_deleted(self, own_partitions: Container[int]) -> None:
        """Those of other workers, which would otherwise count against ``max_models`` here for good."""
        partitions = self._store.partitions
        others = {name for name in list(self.widths) if partition_of(name, partitions) not in own_partitions}
        for name in others - self.look_up(others).keys():
            self.widths.pop(name, None)

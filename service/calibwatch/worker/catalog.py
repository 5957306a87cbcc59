"""What the intake knows of the models, so that a sender hears of what the engine would refuse."""

from collections import defaultdict
from collections.abc import Collection, Container

from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.records import partition_of
from calibwatch.settings import ModelSettings
from calibwatch.store.base import Store
from calibwatch.worker.published import published_key


class ModelCatalog:
    def __init__(self) -> None:
        self.widths: dict[str, int] = {}
        """0 before any score, and for other workers' models, whose width could change unseen."""
        self.full: frozenset[str] = frozenset()
        """The models that can take no more ids."""

    def expect(self, name: str, width: int) -> None:
        """Note a model whose first events are in the log."""
        if name and not self.widths.get(name):
            self.widths[name] = width

    def update(self, name: str, model: MonitoredModel | None, settings: ModelSettings) -> None:
        if model:
            self.widths[name] = model.ledger.width or self.widths.get(name, 0)
        else:
            self.widths.pop(name, None)
        if bool(model and len(model.ledger) >= model.ledger.capacity(settings)) != (name in self.full):
            self.full ^= {name}

    def disown(self, names: Collection[str]) -> None:
        self.widths.update(dict.fromkeys(names, 0))
        self.full = self.full.difference(names)

    def forget_deleted(self, store: Store, own_partitions: Container[int]) -> None:
        """Those of other workers, which would otherwise count against ``max_models`` here for good."""
        by_partition = defaultdict(list)
        for name in list(self.widths):
            if (number := partition_of(name, store.partitions)) not in own_partitions:
                by_partition[number].append(name)
        for number, names in by_partition.items():
            for name, published in zip(
                names, store.get(number, list(map(published_key, names))), strict=True
            ):
                if published is None:
                    self.widths.pop(name, None)

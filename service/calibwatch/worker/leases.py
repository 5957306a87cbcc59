"""Spreads the partitions evenly over the live workers. The store arbitrates; workers never negotiate."""

import math
import secrets
import socket
import time

from calibwatch.store.base import Lease, Store


class Leases:
    def __init__(self, store: Store, url: str, ttl_seconds: float) -> None:
        self._store, self.url, self._ttl = store, url, ttl_seconds
        # A worker that restarts at its old address takes its leases back without waiting for them to lapse.
        self.name = f"{socket.gethostname()} {url}"
        self.held: dict[int, Lease] = {}
        self.workers: dict[str, str] = {}
        self.share = store.partitions
        self._returned: list[Lease] = []
        self._valid_until = 0.0
        self._url_shared_since: float | None = None

    def is_sure_of(self, lease: Lease) -> bool:
        """False from the moment another worker could have taken over, such as after a long pause."""
        return self.held.get(lease.partition) == lease and time.monotonic() < self._valid_until

    def keeps(self, lease: Lease) -> bool:
        return self.held.get(lease.partition) == lease and lease not in self._returned

    def give_back(self, lease: Lease) -> None:
        """Safe from any thread; the next ``refresh`` tells the store."""
        self._returned.append(lease)

    def refresh(self) -> None:
        store, started = self._store, time.monotonic()
        self._release_returned()
        kept = {lease.partition: lease for lease in store.renew(list(self.held.values()), self._ttl)}
        lost, self.held = self.held.keys() - kept.keys(), kept
        self._valid_until = started + self._ttl
        if lost and self.name in map(store.owners().get, lost):
            self._leave_name_to_namesake()
        self.workers = store.heartbeat(self.name, self.url, self._ttl)
        is_shared = list(self.workers.values()).count(self.url) > 1
        self._url_shared_since = (self._url_shared_since or started) if is_shared else None
        even, spare = divmod(store.partitions, len(self.workers))
        self.share = even + (sorted(self.workers).index(self.name) < spare)
        if len(self.held) < self.share:
            owners = store.owners()
            for partition in range(store.partitions):
                is_free = partition not in self.held and owners.get(partition, self.name) == self.name
                if is_free and len(self.held) < self.share:
                    lease = store.acquire(partition, self.name, self._ttl)
                    self.held = self.held | ({partition: lease} if lease else {})

    def url_is_shared(self) -> bool:
        """For longer than a dead worker at the same address would stay listed."""
        return time.monotonic() - (self._url_shared_since or math.inf) > 2 * self._ttl

    def _leave_name_to_namesake(self) -> None:
        """A live worker took this one for its own last run. Under one name they would fight for ever."""
        self._returned += self.held.values()
        self._release_returned()
        self.name = f"{socket.gethostname()} {self.url} {secrets.token_hex(4)}"

    def leave(self) -> None:
        self._returned += self.held.values()
        self._release_returned()
        self._store.heartbeat(self.name, self.url, 0)

    def _release_returned(self) -> None:
        if returned := self._returned.copy():
            self.held = {number: lease for number, lease in self.held.items() if lease not in returned}
            del self._returned[: len(returned)]
            self._store.renew(returned, 0)

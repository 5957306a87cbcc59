"""The store that several workers share: one Redis, or a Redis Cluster."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, count, repeat
from typing import Any

import structlog
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from calibwatch.errors import CalibwatchError, ConflictError, DamagedStateError, UnavailableError
from calibwatch.settings import Settings
from calibwatch.store import redis_scripts as scripts
from calibwatch.store.base import (
    LAYOUT_VERSION,
    Appends,
    Entry,
    FencedError,
    Lease,
    Snapshot,
    Store,
    check_layout,
    decode_key,
    encode_key,
    in_batches,
)
from calibwatch.store.redis_client import RedisClient, RedisCommand

_DESCRIPTION = "calibwatch:store"
_WORKERS = "calibwatch:workers"
_TAG_BITS = 10


def connect(settings: Settings, *, read_only: bool) -> Store:
    client = RedisClient(settings.store.get_secret_value())
    try:
        return RedisStore(client, settings, read_only=read_only)
    except CalibwatchError:
        client.close()
        raise


def partition_tags(partitions: int) -> list[int]:
    """Hash tags that put any number of partitions evenly round the cluster's slots.

    The slots are cut into 1,024 stretches, and a partition's number, with its bits reversed, picks one.
    """
    tag_of_stretch: dict[int, int] = {}
    candidates = count()
    stretches = [int(f"{partition:0{_TAG_BITS}b}"[::-1], 2) for partition in range(partitions)]
    for stretch in stretches:
        while stretch not in tag_of_stretch:
            tag = next(candidates)
            tag_of_stretch.setdefault((key_slot(b"%d" % tag) << _TAG_BITS) // REDIS_CLUSTER_HASH_SLOTS, tag)
    return [tag_of_stretch[stretch] for stretch in stretches]


class RedisStore:
    def __init__(self, client: RedisClient, settings: Settings, *, read_only: bool) -> None:
        self._client = client
        self._replicas = settings.redis_min_replicas
        self._prefixes = _prefixes(settings.partitions)
        if not read_only:
            self._check_servers()
            client.run_all([_describe(settings.partitions)])
        self.partitions = self._recorded_partitions()
        self._prefixes = _prefixes(self.partitions)

    def append(self, records: Appends) -> list[int]:
        grouped: defaultdict[int, list[bytes]] = defaultdict(list)
        for partition, record in records:
            grouped[partition].append(record)
        calls = [self._script(scripts.APPEND, partition, *group) for partition, group in grouped.items()]
        heads = self._client.run_all(calls, self._replicas)
        offsets = {
            partition: count(head - len(group) + 1)
            for (partition, group), head in zip(grouped.items(), heads, strict=True)
        }
        return [next(offsets[partition]) for partition, _ in records]

    def read(self, after: Mapping[int, int], max_bytes: int) -> dict[int, list[Entry]]:
        counts = self._client.run_all(
            [self._script(scripts.COUNT_READABLE, *position, max_bytes) for position in after.items()]
        )
        ranges = {
            partition: self._command("XRANGE", partition, "log", offset + 1, offset + wanted)
            for (partition, offset), wanted in zip(after.items(), counts, strict=True)
            if wanted
        }
        found = zip(ranges, map(_entries, self._client.run_all(list(ranges.values()))), strict=True)
        # A commit can trim the log between the two steps.
        return {part: entries for part, entries in found if entries and entries[0].offset == after[part] + 1}

    def log_bytes(self) -> list[int]:
        calls = [self._command("HGET", part, "meta", "log_bytes") for part in range(self.partitions)]
        return [int(size or 0) for size in self._client.run_all(calls)]

    def commit(self, lease: Lease, offset: int, put: Mapping[str, bytes], delete: Collection[str]) -> None:
        """Replicas are not awaited: one that lacks this commit still has the log that it covers."""
        first = self._commit_step(scripts.OPEN, lease, len(put))
        for batch in in_batches(enumerate(put.values(), first), map(len, put.values())):
            self._commit_step(scripts.STAGE, lease, first, *(part for pair in batch for part in pair))
        self._commit_step(
            scripts.COMMIT, lease, first, offset, len(put), *map(encode_key, chain(put, delete))
        )

    def committed_offset(self, partition: int) -> int:
        return int(self._run(self._command("HGET", partition, "meta", "committed")) or 0)

    def keys(self, partition: int) -> list[str]:
        return list(map(decode_key, self._run(self._command("HKEYS", partition, "state"))))

    def get(self, partition: int, keys: Sequence[str]) -> Iterator[bytes | None]:
        for fields in in_batches(map(encode_key, keys), map(len, keys)):
            ids = self._run(self._command("HMGET", partition, "state", *fields))
            for value_id, value in zip(
                ids, self._values(partition, [each or 0 for each in ids]), strict=True
            ):
                if value_id and value is None:
                    raise UnavailableError(f"partition {partition} was committed while it was being read")
                yield value

    def snapshot(self, partition: int) -> Snapshot:
        """Copy the values piece by piece, then hold the server only for what changed meanwhile."""
        history, ids = self._run(self._script(scripts.BEGIN_SNAPSHOT, partition))
        values = dict(zip(ids, self._values(partition, ids), strict=True))
        ending = self._script(scripts.FINISH_SNAPSHOT, partition, max(map(int, ids), default=0))
        final_history, offset, pointers, newer, tail = self._run(ending)
        if final_history != history:
            raise UnavailableError("Redis restarted or failed over during the copy; try again")
        values.update(newer)
        state = {decode_key(key): values[at] for key, at in zip(pointers[::2], pointers[1::2], strict=True)}
        if None in state.values():
            raise DamagedStateError(f"partition {partition} has keys whose values are missing")
        return Snapshot(offset, state, _entries(tail))

    def restore(self, partition: int, snapshot: Snapshot) -> None:
        token = self._run(self._script(scripts.BEGIN_RESTORE, partition, snapshot.offset))
        if not token:
            raise ConflictError(f"partition {partition} of the store is not empty, or is in use")
        try:
            self.commit(Lease(partition, token), snapshot.offset, snapshot.state, ())
        except FencedError:
            raise UnavailableError("Redis restarted, or a worker started, during the restore") from None
        # A last write, for replicas to confirm all that came before it.
        self._run(self._script(scripts.RENEW, partition, token, 0), self._replicas)
        for entries in in_batches(snapshot.tail, (len(entry.data) for entry in snapshot.tail)):
            self.append([(partition, entry.data) for entry in entries])

    def mark_restoring(self, restoring: bool) -> None:
        self._run((_DESCRIPTION, ("HSET", _DESCRIPTION, "restoring", int(restoring))), self._replicas)

    def is_restoring(self) -> bool:
        return bool(int(self._client.run(_DESCRIPTION, "HGET", _DESCRIPTION, "restoring") or 0))

    def heartbeat(self, worker: str, url: str, ttl_seconds: float) -> dict[str, str]:
        beat = ("EVAL", scripts.HEARTBEAT, 1, _WORKERS, worker, url, _microseconds(ttl_seconds))
        # A Redis that came back empty gets its description again before a new worker can choose another.
        live, _ = self._client.run_all([(_WORKERS, beat), _describe(self.partitions)])
        return {name.decode(): address.decode() for name, address in live}

    def acquire(self, partition: int, worker: str, ttl_seconds: float) -> Lease | None:
        # Every restart and failover leads here, and the server that came up may be set up differently.
        _refuse_eviction(self._client.describe(self._prefixes[partition]), UnavailableError)
        token = self._run(self._script(scripts.ACQUIRE, partition, worker, _microseconds(ttl_seconds)))
        return Lease(partition, token) if token else None

    def renew(self, leases: Collection[Lease], ttl_seconds: float) -> set[Lease]:
        calls = [self._script(scripts.RENEW, *lease, _microseconds(ttl_seconds)) for lease in leases]
        return {lease for lease, kept in zip(leases, self._client.run_all(calls), strict=True) if kept}

    def owners(self) -> dict[int, str]:
        holders = self._client.run_all([self._script(scripts.HOLDER, p) for p in range(self.partitions)])
        return {partition: holder.decode() for partition, holder in enumerate(holders) if holder}

    def check(self) -> None:
        for server in self._describe_servers():
            _refuse_eviction(server, UnavailableError)
        self._client.run_all([self._script(scripts.CHECK, number) for number in range(self.partitions)])

    def close(self) -> None:
        self._client.close()

    def _describe_servers(self) -> list[dict[str, str]]:
        return list(
            map(self._client.describe, self._client.one_for_each_server([_DESCRIPTION, *self._prefixes]))
        )

    def _check_servers(self) -> None:
        servers = self._describe_servers()
        for server in servers:
            _refuse_eviction(server, CalibwatchError)
        self._client.run_all(
            [self._script(scripts.TRY_HISTORY, number) for number in range(len(self._prefixes))]
        )
        if any(server.get("aof_enabled") != "1" for server in servers):
            structlog.get_logger().warning(
                "Redis has no append-only file, so a restart loses acknowledged events; set appendonly yes"
            )

    def _recorded_partitions(self) -> int:
        kind = self._client.run(_DESCRIPTION, "TYPE", _DESCRIPTION)
        if kind == b"none":
            raise CalibwatchError("there is no calibwatch store on that Redis")
        query = ("HMGET", _DESCRIPTION, "layout", "partitions")
        layout, partitions = self._client.run(_DESCRIPTION, *query) if kind == b"hash" else (None, None)
        if layout and layout.isdigit():
            check_layout("the Redis store", int(layout))
            if partitions and partitions.isdigit() and 0 < int(partitions) <= 1 << _TAG_BITS:
                return int(partitions)
        raise DamagedStateError(f"the Redis key {_DESCRIPTION} is damaged, or was not written by calibwatch")

    def _commit_step(self, script: str, lease: Lease, *arguments: bytes | int) -> int:
        result: int = self._run(self._script(script, *lease, *arguments))
        if result == scripts.FENCED:
            raise FencedError(f"the lease on partition {lease.partition} is void")
        if result == scripts.SUPERSEDED:
            raise UnavailableError(f"another commit of partition {lease.partition} overtook this one")
        return result

    def _values(self, partition: int, ids: list[Any]) -> Iterator[Any]:
        for some in in_batches(ids, repeat(0, len(ids))):
            sizes = self._client.run_all([self._command("HSTRLEN", partition, "values", at) for at in some])
            for batch in in_batches(some, sizes):
                yield from self._run(self._command("HMGET", partition, "values", *batch))

    def _script(self, script: str, partition: int, *arguments: bytes | str | int) -> tuple[str, RedisCommand]:
        prefix = self._prefixes[partition]
        keys = [prefix + part for part in scripts.PARTS]
        return prefix, ("EVAL", script, len(keys), *keys, *arguments)

    def _command(
        self, name: str, partition: int, part: str, *rest: bytes | str | int
    ) -> tuple[str, RedisCommand]:
        key = self._prefixes[partition] + part
        return key, (name, key, *rest)

    def _run(self, call: tuple[str, RedisCommand], replicas: int = 0) -> Any:
        return self._client.run_all([call], replicas)[0]


def _prefixes(partitions: int) -> list[str]:
    return [f"calibwatch:{number}:{{{tag}}}:" for number, tag in enumerate(partition_tags(partitions))]


def _describe(partitions: int) -> tuple[str, RedisCommand]:
    return _DESCRIPTION, ("EVAL", scripts.DESCRIBE, 1, _DESCRIPTION, LAYOUT_VERSION, partitions)


def _refuse_eviction(server: dict[str, str], error: type[CalibwatchError]) -> None:
    """The volatile policies are harmless: they evict only keys that expire, and ours do not."""
    policy = server.get("maxmemory_policy", "")
    if policy.startswith("allkeys"):
        raise error(f"Redis has maxmemory-policy {policy}, which would evict stored state; set noeviction")


def _entries(reply: list[Any]) -> list[Entry]:
    return [Entry(int(entry_id[:-2]), data) for entry_id, (_, data) in reply]


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)

"""Sends commands to a Redis or a Redis Cluster: once, within a deadline, with errors that hold no secret.

redis-py's own clients send a command again when its reply is lost, and its cluster client searches for a
live node without a deadline. So this uses its connections directly, and asks the cluster where keys are.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import count
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.connection import PythonRespSerializer
from redis.crc import key_slot

from calibwatch.errors import CalibwatchError, UnavailableError

Address = tuple[str, int]
RedisCommand = tuple[bytes | str | int, ...]

TIMEOUT_SECONDS = 3.0
_REPLICA_WAIT_MS = 2000
_PIECE_BYTES = 1 << 20
_SLOWEST_BYTES_PER_SECOND = 20e6
# Unlike hiredis's, this packer passes large values on without copying them.
_ENCODER = redis.ConnectionPool(encoding_errors="surrogateescape").get_encoder()
_PACKER = PythonRespSerializer(1 << 16, _ENCODER.encode)

# Names the server's line of writes. It changes whenever some may have been lost: on a restart or promotion.
# It is empty where scripts cannot learn it, as on Redis Cloud. A store refuses such a server.
LUA_HISTORY = """
local replication = redis.pcall('INFO', 'replication')
local history = type(replication) == 'string' and string.match(replication, 'master_replid:(%x+)') or ''
"""


class RedisClient:
    """Safe to share between threads. Replies are plain RESP2 values."""

    def __init__(self, url: str, *, as_text: bool = False) -> None:
        """With ``as_text``, replies are str, and bytes that are not UTF-8 become lone surrogates."""
        self._options = _connection_options(url, as_text)
        self._seed: Address = (self._options.pop("host", "localhost"), self._options.pop("port", 6379))
        self._pools: dict[Address, redis.ConnectionPool] = {}
        self._slot_ranges: list[tuple[int, int, Address]] = []
        self._nodes = [self._seed]
        self._turns = count()
        self._routes_known = False
        self._failed: Address | None = None

    def run(self, key: str, *command: bytes | str | int) -> Any:
        return self.run_all([(key, command)])[0]

    def run_all(self, commands: Sequence[tuple[str, RedisCommand]], replicas: int = 0) -> list[Any]:
        """Pipeline each command to the server that has its key, and wait for ``replicas`` to have them."""
        if self._failed or not self._routes_known:
            self._find_routes()
        servers = [self._server_of(key) for key, _ in commands]
        batches: defaultdict[Address, list[RedisCommand]] = defaultdict(list)
        for server, (_, command) in zip(servers, commands, strict=True):
            batches[server].append(command)
        if replicas:
            for batch in batches.values():
                batch.append(("WAIT", replicas, _REPLICA_WAIT_MS))
        replies = self._exchange(batches)
        if replicas and (fewest := min((each[-1] for each in replies.values()), default=replicas)) < replicas:
            raise UnavailableError(f"{fewest} Redis replicas confirmed, and redis_min_replicas is {replicas}")
        in_order = {server: iter(each) for server, each in replies.items()}
        return [next(in_order[server]) for server in servers]

    def describe(self, key: str) -> dict[str, str]:
        """The INFO fields of the server that has ``key``, which must be Redis 7 or later."""
        fields = _info_fields(self.run(key, "INFO"))
        if int(fields["redis_version"].partition(".")[0]) < 7:
            raise CalibwatchError(f"needs Redis 7 or later; the server is {fields['redis_version']}")
        return fields

    def one_for_each_server(self, keys: Sequence[str]) -> list[str]:
        if not self._routes_known:
            self._find_routes()
        return list({self._server_of(key): key for key in keys}.values())

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.disconnect()

    def _find_routes(self) -> None:
        """Ask one node, a different one each time, so that a dead node delays a call only once."""
        if not self._routes_known:
            about = _info_fields(self._ask(self._seed, "INFO", "cluster"))
            if about.get("cluster_enabled") == "1":
                self._read_slots(self._seed)
            self._routes_known = True
        elif self._slot_ranges:
            nodes = [node for node in self._nodes if node != self._failed] or self._nodes
            with suppress(UnavailableError):  # The old routes still serve the other nodes' keys.
                self._read_slots(nodes[next(self._turns) % len(nodes)])
                self._failed = None

    def _read_slots(self, asked: Address) -> None:
        ranges, nodes = [], {self._seed}
        for first, last, *members in self._ask(asked, "CLUSTER", "SLOTS"):
            addresses = [(_text(host or asked[0]), port) for host, port, *_ in members]
            ranges.append((first, last, addresses[0]))
            nodes.update(addresses)
        if not ranges:
            raise UnavailableError("the Redis Cluster has no slots assigned yet")
        self._slot_ranges, self._nodes = ranges, sorted(nodes)

    def _server_of(self, key: str) -> Address:
        if not self._slot_ranges:
            return self._seed
        slot = key_slot(key.encode())
        for first, last, primary in self._slot_ranges:
            if first <= slot <= last:
                return primary
        return self._seed  # It answers with an error that says why the slot has no server.

    def _ask(self, server: Address, *command: str) -> Any:
        return self._exchange({server: [command]})[server][0]

    def _exchange(self, batches: dict[Address, list[RedisCommand]]) -> dict[Address, list[Any]]:
        """Send to every server before waiting for any, so that they work at once and one cannot hold all."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        sent = {}
        replies: dict[Address, list[Any]] = {}
        failures: dict[Address, Exception] = {}
        with ExitStack() as borrowed:
            for server, batch in batches.items():
                if failures and time.monotonic() > deadline:
                    break
                try:
                    sent[server] = connection = self._pool(server).get_connection()
                    borrowed.callback(self._give_back, server, connection, replies)
                    deadline += _send(connection, batch) / _SLOWEST_BYTES_PER_SECOND
                except (redis.RedisError, OSError) as error:
                    failures[server] = error
            for server in sent.keys() - failures.keys():
                try:
                    replies[server] = _receive(sent[server], len(batches[server]), deadline)
                except (redis.RedisError, OSError) as error:
                    failures[server] = error
        if failures:
            server, failure = failures.popitem()
            self._failed = server
            raise UnavailableError(f"Redis at {server[0]}:{server[1]}: {_explain(failure)}")
        return replies

    def _give_back(self, server: Address, connection: Any, replies: dict[Address, list[Any]]) -> None:
        if server not in replies:  # Replies may still be on their way, or the server is no longer primary.
            connection.disconnect()
        self._pools[server].release(connection)

    def _pool(self, server: Address) -> redis.ConnectionPool:
        if server not in self._pools:
            pool = redis.ConnectionPool(host=server[0], port=server[1], **self._options)
            self._pools.setdefault(server, pool)
        return self._pools[server]


def _connection_options(url: str, as_text: bool) -> dict[str, Any]:
    fixed = {
        "protocol": 2,
        "retry_on_timeout": False,
        "max_connections": 1000,
        "socket_timeout": TIMEOUT_SECONDS,
        "socket_connect_timeout": TIMEOUT_SECONDS,
        "socket_read_size": _PIECE_BYTES // 4,
        "decode_responses": as_text,
        "encoding_errors": "surrogateescape",
        "command_packer": _PACKER,
    }
    # The parser's messages quote the URL, and with an unescaped "/" it takes a password for the address.
    with suppress(ValueError, TypeError, redis.RedisError):
        parts = urlsplit(url)
        if parts.scheme in ("redis", "rediss") and url.count("@") == parts.netloc.count("@"):
            options = redis.connection.parse_url(url) | fixed  # type: ignore[no-untyped-call]
            redis.ConnectionPool(**options).make_connection()
            return dict(options)
    raise CalibwatchError(
        "a Redis URL is redis[s]://[USER:PASSWORD@]HOST[:PORT][/DB][?ssl_ca_certs=FILE], "
        "with any of / ? # @ in the password percent-encoded"
    )


def _send(connection: Any, batch: list[Any]) -> int:
    """Send in pieces, because the socket's timeout covers the whole of one send."""
    parts = [memoryview(part) for part in connection.pack_commands(batch)]
    connection.send_packed_command(
        [part[at : at + _PIECE_BYTES] for part in parts for at in range(0, len(part), _PIECE_BYTES)]
    )
    return sum(map(len, parts))


def _receive(connection: Any, replies: int, deadline: float) -> list[Any]:
    if not connection.can_read(max(deadline - time.monotonic(), 0.05)):
        raise redis.TimeoutError("no reply in time")
    return [connection.read_response() for _ in range(replies)]


def _explain(error: Exception) -> str:
    if isinstance(error, redis.OutOfMemoryError):
        return "out of memory; raise its maxmemory"
    if isinstance(error, redis.exceptions.AskError | redis.exceptions.TryAgainError):
        return "the data is moving to another node"
    return str(error)


def _text(reply: bytes | str) -> str:
    return reply if isinstance(reply, str) else reply.decode(errors="replace")


def _info_fields(reply: bytes | str) -> dict[str, str]:
    return dict(line.split(":", 1) for line in _text(reply).splitlines() if ":" in line)

import shutil
import traceback
from collections import Counter
from contextlib import closing, suppress

import pytest
from redis.crc import key_slot
from structlog.testing import capture_logs

from calibwatch.errors import CalibwatchError, DamagedStateError, UnavailableError
from calibwatch.settings import Settings
from calibwatch.sources import open_sources
from calibwatch.store import redis_client
from calibwatch.store.base import Entry, FencedError
from calibwatch.store.redis import partition_tags
from scenarios.programs import wait_until
from scenarios.proxy import Proxy, Relay
from scenarios.redis import RedisCluster, RedisServer, ReplyDropper

PASSWORD = "s3cret/@#?word"


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as running:
        yield running


def eventually(call):
    def attempt():
        with suppress(UnavailableError):
            return [call()]

    return wait_until(attempt)[0]


@pytest.mark.parametrize(("partitions", "primaries"), [(16, 3), (16, 4), (64, 10), (1024, 7)])
def test_partitions_spread_evenly_over_primaries(partitions, primaries):
    shares = Counter(key_slot(b"%d" % tag) * primaries // 16384 for tag in partition_tags(partitions))
    assert len(shares) == primaries
    assert max(shares.values()) - min(shares.values()) <= 2


def test_key_names_are_a_stored_format(opened, server):
    opened(server.url).append([(1, b"record")])
    assert server.client.xrange("calibwatch:1:{716}:log") == [(b"1-0", {b"data": b"record"})]
    assert partition_tags(1024)[:4] == partition_tags(4) == [460, 716, 3120, 356]


def test_a_restart_keeps_what_was_acknowledged_and_voids_leases(opened, server):
    store = opened(server.url)
    lease = store.acquire(0, "a", 600)
    store.append([(0, b"one"), (0, b"two")])
    store.commit(lease, 1, {"k": b"v"}, [])
    server.kill()
    with pytest.raises(UnavailableError):
        store.append([(0, b"refused")])
    server.start()
    assert store.snapshot(0) == (1, {"k": b"v"}, [Entry(2, b"two")])
    assert store.renew([lease], 600) == set()
    assert store.acquire(0, "b", 600).token > lease.token


def test_no_lease_survives_a_server_that_forgot_its_last_writes(opened, server, tmp_path):
    store, files = opened(server.url), server.folder / "appendonlydir"
    stale = store.acquire(0, "stale", 0)
    store.append([(0, b"kept")])
    shutil.copytree(files, tmp_path / "earlier")
    ahead = store.acquire(0, "ahead", 600)
    store.append([(0, b"lost")])
    server.kill()
    shutil.copytree(tmp_path / "earlier", files, dirs_exist_ok=True)
    server.start()

    assert store.append([(0, b"same offset")]) == [2]
    for _ in ("before anyone acquires", "and after"):
        for lease in (stale, ahead):
            assert store.renew([lease], 600) == set()
            with pytest.raises(FencedError):
                store.commit(lease, 2, {"k": b"from a lost history"}, [])
        assert store.acquire(0, "next", 600).token > ahead.token


def test_a_lost_reply_is_an_error_and_is_not_sent_again(opened, server):
    with ReplyDropper(server) as proxy:
        store = opened(proxy.url)
        proxy.drop_reply_to(b"once")
        with pytest.raises(UnavailableError):
            store.append([(0, b"once")])
        assert store.read({0: 0}, 100) == {0: [Entry(1, b"once")]}


@pytest.mark.parametrize("step", [b"'reserved'", b"first piece", b"last piece", b"LPOP"])
def test_a_commit_cut_at_any_step_is_all_or_nothing_and_leaves_no_litter(opened, server, step):
    with ReplyDropper(server) as proxy:
        store = opened(proxy.url)
        lease = store.acquire(0, "w", 60)
        store.append([(0, b"record")])
        store.commit(lease, 0, {"a": b"old", "gone": b"old"}, [])
        before = store.snapshot(0)
        put = {"a": b"first piece" + bytes(3 << 20), "b": b"last piece"}
        proxy.drop_reply_to(step)
        with pytest.raises(UnavailableError):
            store.commit(lease, 1, put, ["gone"])
        assert store.snapshot(0) == ((1, put, []) if step == b"LPOP" else before)
        store.commit(store.acquire(0, "w", 60), 1, put, ["gone"])
        assert store.snapshot(0) == (1, put, [])
    assert server.client.hlen("calibwatch:0:{460}:values") == 2


def test_a_silent_server_is_given_up_on_and_its_late_reply_is_not_misread(opened, server, monkeypatch):
    store = opened(server.url)
    store.append([(0, b"abc")])
    server.pause()
    with monkeypatch.context() as patch:
        patch.setattr(redis_client, "TIMEOUT_SECONDS", 0.1)
        with pytest.raises(UnavailableError, match="no reply in time"):
            store.committed_offset(0)
    server.resume()
    assert store.log_bytes()[:2] == [3, 0]


def test_a_full_server_refuses_appends_and_a_commit_empties_it(opened, server):
    store = opened(server.url)
    store.append([(0, bytes(1 << 20))] * 8)
    server.client.config_set("maxmemory", "6mb")
    with pytest.raises(UnavailableError, match="out of memory"):
        store.append([(0, b"a"), (0, b"b")])
    store = opened(server.url)
    assert store.heartbeat("w", "url", 60) == {"w": "url"}
    assert len(store.read({0: 0}, 1 << 30)[0]) == 8
    store.commit(store.acquire(0, "w", 60), 8, {"a": bytes(1000), "b": b"v"}, [])
    assert sorted(store.keys(0)) == ["a", "b"]
    assert eventually(lambda: store.append([(0, b"again")])) == [9]


def test_an_append_waits_for_replicas(opened, server, tmp_path, monkeypatch):
    store = opened(server.url, redis_min_replicas=1)
    with RedisServer(tmp_path) as replica:
        replica.follow(server)
        eventually(lambda: store.append([(0, b"copied")]))
        assert opened(replica.url, read_only=True).snapshot(0).tail[0].data == b"copied"
    monkeypatch.setattr(redis_client, "_REPLICA_WAIT_MS", 50)
    with pytest.raises(UnavailableError, match="0 Redis replicas confirmed, and redis_min_replicas is 1"):
        store.append([(0, b"alone")])


def test_a_cluster_fails_over_by_itself_even_from_the_node_in_the_url(opened, tmp_path):
    with RedisCluster(tmp_path, password=PASSWORD) as cluster:
        store = opened(cluster.url, redis_min_replicas=1)
        eventually(lambda: store.append([(partition, b"before") for partition in range(16)]))
        leases = {store.acquire(partition, "w", 600) for partition in range(16)}
        homes = [cluster.primary_of(str(tag)) for tag in partition_tags(16)]
        assert sorted(Counter(homes).values()) == [5, 5, 6]

        dead = cluster.fail_over(cluster.servers[0])
        kept = eventually(lambda: store.renew(leases, 600))
        assert kept == {lease for lease in leases if homes[lease.partition] is not dead}
        assert all(store.snapshot(partition).tail[0].data == b"before" for partition in range(16))
        store.commit(store.acquire(homes.index(dead), "other", 600), 1, {}, [])


def test_an_evicting_server_is_refused_without_using_config(opened, tmp_path):
    with RedisServer(tmp_path, maxmemory_policy="allkeys-lru") as server:
        server.client.execute_command("ACL", "SETUSER", "default", "-config")
        with pytest.raises(CalibwatchError, match=r"allkeys-lru.*set noeviction"):
            opened(server.url)
        assert server.client.dbsize() == 0


def test_a_server_that_starts_evicting_grants_no_lease(opened, server):
    server.client.config_set("maxmemory-policy", "volatile-lru")
    store = opened(server.url)
    server.client.config_set("maxmemory-policy", "allkeys-random")
    with pytest.raises(UnavailableError, match="allkeys-random"):
        store.acquire(0, "w", 60)


def test_an_old_server_is_refused(opened, server, monkeypatch):
    fields = redis_client._info_fields
    monkeypatch.setattr(
        redis_client, "_info_fields", lambda reply: fields(reply) | {"redis_version": "6.2.9"}
    )
    with pytest.raises(CalibwatchError, match=r"Redis 7 or later; the server is 6\.2\.9"):
        opened(server.url)


@pytest.mark.parametrize(("appendonly", "warnings"), [("yes", 0), ("no", 1)])
def test_a_server_without_an_append_only_file_gets_a_warning(opened, tmp_path, appendonly, warnings):
    with RedisServer(tmp_path, appendonly=appendonly) as server, capture_logs() as logs:
        opened(server.url)
    assert sum("appendonly yes" in line["event"] for line in logs) == warnings


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("HSET calibwatch:store layout 2 partitions 16", "layout 2"),
        ("HSET calibwatch:store layout 1 partitions many", "damaged"),
        ("SET calibwatch:store hello", "not written by calibwatch"),
    ],
)
def test_a_newer_or_foreign_store_is_refused_untouched(opened, server, command, cause):
    server.client.execute_command(*command.split())
    before = server.client.dump("calibwatch:store")
    with pytest.raises(DamagedStateError, match=cause):
        opened(server.url)
    assert (server.client.dbsize(), server.client.dump("calibwatch:store")) == (1, before)


def test_tls_and_passwords_work_and_stay_secret(opened, tmp_path):
    with RedisServer(tmp_path, password=PASSWORD, tls=True) as server:
        store, record = opened(server.url), bytes(range(256)) * 10_000
        store.append([(0, record)])
        assert store.read({0: 0}, 1) == {0: [Entry(1, record)]}
        mistakes = {
            server.url.replace("s3cret", "s3cret-not"): "invalid username-password",
            server.url.partition("?")[0]: "certificate verify failed",
            server.url + "&s3cret=1": "a Redis URL is",
            f"rediss://:{PASSWORD}@127.0.0.1:{server.port}": "percent-encoded",
        }
        for url, cause in mistakes.items():
            with pytest.raises(CalibwatchError, match=cause) as caught:
                opened(url)
            assert "s3cret" not in "".join(traceback.format_exception(caught.value))


def test_the_documented_permissions_are_enough(opened, server):
    rules = "on >pw ~calibwatch:* +@read +@write +@scripting +@connection +info +time +cluster|slots"
    server.client.execute_command("ACL", "SETUSER", "limited", *rules.split())
    url = server.url.replace("//", "//limited:pw@")
    store = opened(url)
    store.append([(0, b"a"), (0, b"b")])
    store.commit(store.acquire(0, "w", 60), 1, {"k": b"v"}, [])
    assert store.heartbeat("w", "url", 60) == {"w": "url"}
    assert store.snapshot(0) == (1, {"k": b"v"}, [Entry(2, b"b")])

    server.client.xadd("calibwatch:events", {"json": b"{}"})
    with closing(*open_sources(Settings(store=url), bool)) as source:
        assert source.poll(0)
        source.acknowledge()
        assert source.lag() == 0


@pytest.mark.parametrize("lost", ["meta", "log", "sizes", "state", "values", "state values", "log sizes"])
def test_nothing_is_written_to_a_partition_that_has_lost_a_key(opened, server, lost):
    store = opened(server.url)
    store.append([(0, b"one"), (0, b"two")])
    store.commit(store.acquire(0, "w", 60), 1, {"k": b"v"}, [])
    store.check()
    server.client.delete(*(f"calibwatch:0:{{460}}:{part}" for part in lost.split()))
    for call in (
        store.check,
        lambda: store.append([(0, b"three")]),
        lambda: store.commit(store.acquire(0, "w", 60), 1, {"other": b"v"}, []),
        lambda: store.snapshot(0),
    ):
        with pytest.raises(UnavailableError, match=r"calibwatch:0:\{460\}:\* were evicted or deleted"):
            call()
    assert store.append([(1, b"elsewhere")]) == [1]


class WithoutInfoInScripts(Relay):
    """Stands in for Redis Cloud, by swapping in a command that no Redis allows in scripts."""

    def read_request(self, client):
        return super().read_request(client).replace(b"call('INFO'", b"call('SAVE'")


def test_a_server_whose_scripts_cannot_call_info_is_refused_as_a_store_but_read_as_a_stream(opened, server):
    with Proxy(server.port, WithoutInfoInScripts) as proxy:
        url = f"redis://127.0.0.1:{proxy.port}"
        with pytest.raises(CalibwatchError, match="Redis Cloud and Redis Enterprise cannot be the store"):
            opened(url)
        assert server.client.dbsize() == 0

        server.client.xadd("calibwatch:events", {"json": b"{}"})
        with closing(*open_sources(Settings(stream_url=url), bool)) as source:
            assert source.poll(0)
            source.acknowledge()
            assert source.lag() == 0

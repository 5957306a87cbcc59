import random
from contextlib import ExitStack, closing, suppress

import pytest

from calibwatch.errors import UnavailableError
from calibwatch.settings import Settings
from calibwatch.sources import open_sources
from calibwatch.sources.base import POLL_BYTES
from scenarios.redis import RedisCluster, RedisServer, ReplyDropper

STREAM = "calibwatch:events"


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as running:
        yield running


@pytest.fixture
def reader(server):
    with ExitStack() as sources:

        def start(url=server.url, owns=lambda stream: True, **settings):
            (source,) = open_sources(Settings(store=url, **settings), owns)
            return sources.enter_context(closing(source))

        yield start


def add(server, *payloads):
    with server.client.pipeline() as pipeline:
        for payload in payloads:
            pipeline.xadd(STREAM, {"json": payload})
        pipeline.execute()


def messages(source):
    return [message for delivery in source.poll(0) for message in delivery.messages]


def test_which_redis_is_read(server):
    assert open_sources(Settings(), bool) == []
    assert open_sources(Settings(store=server.url, streams=()), bool) == []
    add(server, b"a")
    (source,) = open_sources(Settings(stream_url=server.url), bool)
    with closing(source):
        assert messages(source) == [b"a"]


def test_entries_come_as_json_or_as_fields(server, reader):
    server.client.xadd(STREAM, {"model": "사기", "score": 0.5})
    server.client.xadd(STREAM, {"trace": b"\xff", "json": '{"model":"사기"}'})
    server.client.xadd(STREAM, {"json": b"\xff\xfe"})
    server.client.xadd(STREAM, {"model": b"\xff\n{}"})
    server.client.xadd(STREAM, {"model": "json"})
    assert messages(reader()) == [
        {"model": "사기", "score": "0.5"},
        '{"model":"사기"}'.encode(),
        b"\xff\xfe",
        b"fields: model \xff {}",
        {"model": "json"},
    ]


def test_what_is_not_acknowledged_comes_again_unchanged(server, reader):
    add(server, b"a", b"b")
    first = reader()
    polled = first.poll(0)
    assert first.poll(0.01) == []
    assert first.lag() == 2
    assert reader().poll(0) == polled
    add(server, b"c")
    first.acknowledge()
    assert (first.lag(), server.client.xlen(STREAM)) == (1, 1)
    assert messages(reader()) == [b"c"]


def test_only_an_owned_stream_is_read(server, reader):
    add(server, b"a")
    owned = set()
    source = reader(owns=owned.__contains__)
    assert (messages(source), source.lag()) == ([], 0)
    owned.add(STREAM)
    assert messages(source) == [b"a"]


def test_entries_taken_from_the_group_by_hand_are_not_skipped(server, reader):
    source = reader()
    source.poll(0)
    add(server, b"a", b"b", b"c")
    server.client.xreadgroup("calibwatch", "curious", {STREAM: ">"}, count=2)
    assert messages(source) == [b"a", b"b", b"c"]
    source.acknowledge()
    assert server.client.xlen(STREAM) == 0


def test_trimming_waits_for_other_groups(server, reader):
    server.client.xgroup_create(STREAM, "archive", "0", mkstream=True)
    add(server, b"a", b"b", b"c")
    source = reader()
    source.poll(0)
    add(server, b"d", b"e")
    source.acknowledge()
    assert (server.client.xlen(STREAM), source.lag()) == (5, 2)

    ((_, taken),) = server.client.xreadgroup("archive", "x", {STREAM: ">"}, count=4)
    server.client.xack(STREAM, "archive", taken[0][0], taken[2][0])
    assert messages(source) == [b"d", b"e"]
    source.acknowledge()
    assert [fields[b"json"] for _, fields in server.client.xrange(STREAM)] == [b"b", b"c", b"d", b"e"]
    assert source.lag() == 0

    server.client.xack(STREAM, "archive", taken[1][0], taken[3][0])
    assert (source.lag(), server.client.xlen(STREAM)) == (0, 1)


def test_a_stream_made_again_with_the_same_ids_is_a_new_origin(server, reader):
    server.client.xadd(STREAM, {"json": b"old"}, id="5-1")
    source = reader()
    (old,) = source.poll(0)
    assert old.feed == "calibwatch:events"
    server.client.delete(STREAM)
    server.client.xadd(STREAM, {"json": b"new"}, id="5-1")
    source.acknowledge()
    (new,) = source.poll(0)
    assert new.messages == [b"new"]
    assert new.origin != old.origin


def test_any_id_gets_a_rising_position_that_fits(server, reader):
    top = 2**64 - 1
    ids = ["0-1", f"0-{2**20 - 1}", f"0-{2**20}", "1-0", f"{2**43 - 1}-7", f"{2**43}-7", f"{top}-{top - 1}"]
    for each in ids:
        server.client.xadd(STREAM, {"json": each}, id=each)
    source, passed, seen = reader(), {}, []
    for origin, positions, payloads, _ in source.poll(0):
        for position in positions:
            assert passed.get(origin, -1) < position < 2**63
            passed[origin] = position
        seen += map(bytes.decode, payloads)
    assert seen == ids
    source.acknowledge()
    assert (messages(source), server.client.xlen(STREAM)) == ([], 0)


def test_a_poll_is_bounded_in_bytes_when_entries_turn_large(server, reader):
    sent = [b"small"] * 700 + [bytes([65 + number]) * (1 << 20) for number in range(20)]
    add(server, *sent)
    source, received = reader(), []
    while polled := messages(source):
        assert sum(map(len, polled)) <= 2 * POLL_BYTES
        received += polled
    assert received == sent


def test_entries_polled_before_a_restart_stay_in_the_stream(server, reader):
    """The store may be this same server, and may have lost them."""
    add(server, b"a")
    source = reader()
    before = source.poll(0)
    server.kill()
    with pytest.raises(UnavailableError):
        source.poll(0)
    server.start()
    source.acknowledge()
    assert source.poll(0) == before


def test_a_full_server_can_be_drained(server, reader):
    add(server, *[bytes(1 << 20)] * 3)
    server.client.config_set("maxmemory", "1mb")
    source = reader()
    assert len(messages(source)) == 3
    source.acknowledge()
    assert server.client.xlen(STREAM) == 0


def test_a_key_that_is_no_stream_is_reported_and_holds_up_no_other(server, reader):
    server.client.set("wrong", "text")
    add(server, b"a")
    source = reader(streams=("wrong", STREAM))
    with pytest.raises(UnavailableError, match="cannot read the stream wrong"):
        source.poll(0)
    assert messages(source) == [b"a"]


def test_streams_on_a_cluster(reader, tmp_path):
    with RedisCluster(tmp_path, replicas=False) as cluster:
        for stream in "abc":
            cluster.primary_of(stream).client.xadd(stream, {"json": stream})
        source = reader(cluster.url, streams=tuple("abc"))
        assert messages(source) == [b"a", b"b", b"c"]
        source.acknowledge()
        assert source.lag() == 0


def test_rival_readers_crashes_and_lost_replies_lose_nothing(server, reader):
    """A log that ignores the positions it has passed, as the engine does, gets each entry once, in order."""
    rng, sent, stored, passed = random.Random(2), [], [], {}

    def keep(deliveries):
        for origin, positions, payloads, _ in deliveries:
            for position, payload in zip(positions, payloads, strict=True):
                if position > passed.get(origin, -1):
                    passed[origin] = position
                    stored.append(payload)

    with ReplyDropper(server) as proxy:
        readers = [(reader(proxy.url), []) for _ in range(3)]
        for _ in range(400):
            at, step = rng.randrange(3), rng.random()
            source, in_hand = readers[at]
            with suppress(UnavailableError):
                if step < 0.25:
                    sent.append(b"%d" % len(sent))
                    add(server, sent[-1])
                elif step < 0.6:
                    in_hand += source.poll(0)
                elif step < 0.85:
                    keep(in_hand)
                    in_hand.clear()
                    source.acknowledge()
                elif step < 0.95:
                    proxy.drop_reply_to(rng.choice([b"XRANGE", b"ENTRIESREAD", b"MKSTREAM"]))
                else:
                    readers[at] = (reader(proxy.url), [])
        assert proxy.dropped > 10
    keep(reader().poll(0))
    assert stored == sent

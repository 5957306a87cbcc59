"""What every kind of store must do."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from calibwatch.errors import CalibwatchError, ConflictError, DamagedStateError
from calibwatch.store.base import Entry, FencedError, Snapshot
from scenarios.programs import wait_until

AWKWARD_KEYS = [
    "",
    "a",
    "A",
    "a\0b",
    "a\0c",
    "{0}",
    "한국",
    "\ud800",
    "'; DROP TABLE state; --",
    "x\r\ny",
    "7",
    "07",
]


def test_offsets_rise_by_one_within_each_partition(store):
    assert store.append([(0, b"a"), (1, b"bb"), (0, b"")]) == [1, 1, 2]
    assert store.append([]) == []
    assert store.read({0: 0, 1: 1, 2: 0}, 100) == {0: [Entry(1, b"a"), Entry(2, b"")]}
    assert store.read({}, 100) == {}
    assert store.log_bytes() == [1, 2] + [0] * 14


def test_a_read_is_bounded_but_never_empty(store):
    store.append([(3, bytes([number]) * 1000) for number in range(50)])
    assert [entry.offset for entry in store.read({3: 7}, 1)[3]] == [8]
    assert [entry.offset for entry in store.read({3: 7}, 2500)[3]] == [8, 9, 10]


def test_a_commit_trims_the_log_and_offsets_go_on(store):
    store.append([(2, b"one"), (2, b"two")])
    store.commit(store.acquire(2, "w", 60), 2, {"k": b"v"}, [])
    assert store.log_bytes()[2] == 0
    assert store.append([(2, b"three")]) == [3]
    assert store.snapshot(2) == Snapshot(2, {"k": b"v"}, [Entry(3, b"three")])
    assert store.read({2: 1}, 100) == {}, "a reader behind the trim must not be shown a gap"


def test_a_repeated_or_late_commit_changes_nothing(store):
    store.append([(0, b"a"), (0, b"b"), (0, b"c")])
    lease = store.acquire(0, "w", 60)
    store.commit(lease, 2, {"k": b"new"}, ["k"])
    store.commit(lease, 2, {"k": b"new"}, ["k"])
    store.commit(lease, 1, {"k": b"old"}, [])
    assert store.snapshot(0) == Snapshot(2, {"k": b"new"}, [Entry(3, b"c")])
    assert store.log_bytes()[0] == 1


def test_a_commit_past_the_end_of_the_log_is_refused(store):
    with pytest.raises(FencedError):
        store.commit(store.acquire(0, "w", 60), 1, {"k": b"v"}, [])
    assert store.keys(0) == []


def test_a_commit_of_many_and_large_values(store):
    values = {f"key {number}": b"%d" % number for number in range(9000)}
    values |= {f"large {number}": random.Random(number).randbytes(3 << 20) for number in range(4)}
    lease = store.acquire(5, "w", 60)
    store.commit(lease, 0, values, [])
    assert list(store.get(5, [*values, "absent"])) == [*values.values(), None]
    store.commit(lease, 0, {}, set(values))
    assert store.keys(5) == []


def test_a_lease_passes_on_only_when_released_or_run_out(store):
    first = store.acquire(4, "a", 60)
    assert store.acquire(4, "b", 60) is None
    assert store.owners() == {4: "a"}
    assert store.renew([first], 0) == {first}
    assert store.owners() == {}
    second = store.acquire(4, "b", 0.05)
    third = wait_until(lambda: store.acquire(4, "c", 60))
    assert first.token < second.token < third.token
    assert store.renew([first, second, third], 60) == {third}
    store.renew([second], 0)
    assert store.owners() == {4: "c"}
    with pytest.raises(FencedError):
        store.commit(second, 0, {"k": b"stale"}, [])
    assert store.keys(4) == []


def test_a_lease_that_ran_out_holds_until_someone_takes_it(store):
    lease = store.acquire(0, "a", 0.01)
    wait_until(lambda: not store.owners())
    store.commit(lease, 0, {"k": b"v"}, [])
    assert store.renew([lease], 60) == {lease}
    again = store.acquire(0, "a", 60)
    assert store.renew([lease, again], 60) == {again}


def test_workers_are_listed_while_they_beat(store):
    store.heartbeat("brief", "http://b", 0.05)
    wait_until(lambda: store.heartbeat("a", "http://a b", 60) == {"a": "http://a b"})
    assert store.heartbeat("a", "http://a b", 0) == {}


def test_the_recorded_partition_count_and_the_data_outlive_the_process(opened, url):
    store = opened(url, partitions=3)
    store.append([(2, b"kept")])
    lease = store.acquire(2, "a", 0)
    store.close()
    store = opened(url, partitions=8)
    assert store.partitions == 3
    assert store.read({2: 0}, 100) == {2: [Entry(1, b"kept")]}
    assert store.acquire(2, "b", 60).token > lease.token


def test_reading_does_not_create_a_store(opened, url):
    for _ in range(2):
        with pytest.raises(CalibwatchError, match="there is no"):
            opened(url, read_only=True)


def test_restore_fills_only_an_empty_and_free_partition(store):
    snapshot = Snapshot(41, {"k": b"v"}, [Entry(42, b"tail")])
    store.restore(0, snapshot)
    assert store.snapshot(0) == snapshot
    assert store.append([(0, b"next")]) == [43]
    assert store.log_bytes()[0] == 8
    store.acquire(1, "w", 60)
    for partition in (0, 1):
        with pytest.raises(ConflictError):
            store.restore(partition, snapshot)


def test_a_half_restored_store_is_refused(opened, url, store):
    store.mark_restoring(True)
    store.close()
    with pytest.raises(DamagedStateError, match="restore into this store has not finished"):
        opened(url)


def test_threads_get_the_offsets_of_their_own_records(store):
    def append(number):
        records = [(partition, b"%d in %d" % (number, partition)) for partition in (0, 1)]
        return zip(store.append(records), records, strict=True)

    with ThreadPoolExecutor(8) as threads:
        told = [pair for pairs in threads.map(append, range(200)) for pair in pairs]
    log = store.read({0: 0, 1: 0}, 1 << 20)
    assert [len(log[0]), len(log[1])] == [200, 200]
    assert all(log[partition][offset - 1] == (offset, data) for offset, (partition, data) in told)


def test_a_snapshot_is_of_one_moment_while_commits_go_on(opened, url, store):
    def state_at(offset):
        return {f"k{number}": b"%d" % number for number in range(offset, offset + 600)} | {
            "at": b"%d" % offset
        }

    lease, stop = store.acquire(0, "w", 60), threading.Event()
    store.commit(lease, 0, state_at(0), [])

    def work():
        while not stop.is_set():
            (offset,) = store.append([(0, b"record")])
            changed = {f"k{offset + 599}": b"%d" % (offset + 599), "at": b"%d" % offset}
            store.commit(lease, offset, changed, [f"k{offset - 1}"])

    reader, seen = opened(url, read_only=True), set()
    with ThreadPoolExecutor(1) as thread:
        working = thread.submit(work)
        try:
            while len(seen) < 10 and not working.done():
                offset, state, tail = reader.snapshot(0)
                assert state == state_at(offset)
                assert tail in ([], [Entry(offset + 1, b"record")])
                seen.add(offset)
        finally:
            stop.set()
    working.result()


def test_random_operations_match_lists_and_dicts(store):
    rng = random.Random(0)
    logs, states, committed = [[], [], []], [{}, {}, {}], [0, 0, 0]
    leases = [store.acquire(partition, "w", 60) for partition in range(3)]
    for _ in range(150):
        records = [(rng.randrange(3), rng.randbytes(rng.randrange(300))) for _ in range(rng.randrange(4))]
        store.append(records)
        for partition, data in records:
            logs[partition].append(Entry(len(logs[partition]) + 1, data))
        at = rng.randrange(3)
        committed[at] = rng.randint(committed[at], len(logs[at]))
        put = {key: rng.randbytes(rng.randrange(9)) for key in rng.sample(AWKWARD_KEYS, 2)}
        delete = rng.sample(AWKWARD_KEYS, 2)
        store.commit(leases[at], committed[at], put, delete)
        states[at] = {key: value for key, value in states[at].items() if key not in delete} | put

        tail = logs[at][committed[at] :]
        assert store.committed_offset(at) == committed[at]
        assert store.read({at: committed[at]}, 1 << 20).get(at, []) == tail
        assert store.log_bytes()[at] == sum(len(entry.data) for entry in tail)
        assert sorted(store.keys(at)) == sorted(states[at])
        assert list(store.get(at, AWKWARD_KEYS)) == [states[at].get(key) for key in AWKWARD_KEYS]
        assert store.snapshot(at) == Snapshot(committed[at], states[at], tail)

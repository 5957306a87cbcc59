import resource
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from calibwatch.errors import CalibwatchError, ConflictError, DamagedStateError, UnavailableError

WORKER = """
import sys
from calibwatch.settings import Settings
from calibwatch.store import open_store

store = open_store(Settings(store=sys.argv[1]))
assert "redis" not in sys.modules
store.acquire(0, "doomed", 3600)
while True:
    print(*store.append([(0, b"record")]), flush=True)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def test_one_worker_has_the_file_until_it_is_killed(opened, url, path):
    alias = path.with_name("alias.db")
    alias.symlink_to(path)
    with subprocess.Popen([sys.executable, "-c", WORKER, url], stdout=subprocess.PIPE) as worker:
        try:
            assert worker.stdout.readline() == b"1\n"
            for same_file in (url, f"sqlite:///{alias}"):
                with pytest.raises(ConflictError, match="another calibwatch worker is using"):
                    opened(same_file)
            assert opened(url, read_only=True).snapshot(0).tail
        finally:
            worker.kill()
        acknowledged = 1 + worker.stdout.read().count(b"\n")
    store = opened(url)
    assert store.acquire(0, "successor", 60).token == 2
    assert len(store.snapshot(0).tail) >= acknowledged


def test_a_file_that_cannot_grow_refuses_writes_and_recovers(store):
    lease, acknowledged = store.acquire(0, "w", 60), []
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, limits[1]))
    try:
        acknowledged += store.append([(0, b"fits")])
        with pytest.raises(UnavailableError, match="cannot use the store"):
            store.append([(0, b"small"), (0, bytes(3 << 20))])
        with pytest.raises(UnavailableError):
            store.commit(lease, 1, {"small": b"v", "large": bytes(3 << 20)}, [])
        assert store.snapshot(0) == (0, {}, [(1, b"fits")])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert acknowledged + store.append([(0, bytes(3 << 20))]) == [1, 2]


def test_the_files_level_off_under_constant_reading(store, path):
    lease, stop, sizes = store.acquire(0, "w", 60), threading.Event(), []

    def read():
        while not stop.is_set():
            store.snapshot(0)

    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(read)
        try:
            for number in range(40):
                (offset,) = store.append([(0, bytes(2 << 20))])
                store.commit(lease, offset, {str(number): bytes(2 << 20)}, [str(number - 1)])
                sizes.append(sum(file.stat().st_size for file in path.parent.iterdir()))
        finally:
            stop.set()
    reading.result()
    assert max(sizes) < 80 << 20, "160 MB were written"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 2"), "layout 2"),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "another program's database"),
        (lambda path: execute(path, "DROP TABLE partitions"), "damaged"),
        (lambda path: path.write_bytes(b"model,score\n" * 100), "is not a store"),
        (lambda path: path.write_bytes(path.read_bytes()[:20000]), "damaged"),
    ],
)
def test_a_newer_foreign_or_damaged_file_is_refused_untouched(opened, url, path, spoil, cause):
    opened(url).close()
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(DamagedStateError, match=cause):
        opened(url)
    assert path.read_bytes() == before


def test_a_hole_in_the_log_is_not_skipped(store, path):
    store.append([(0, b"a"), (0, b"b"), (0, b"c")])
    execute(path, "DELETE FROM log WHERE position = 2")
    with pytest.raises(DamagedStateError, match="lacks entries"):
        store.read({0: 0}, 100)


@pytest.mark.parametrize(
    "bad", ["store.db", "sqlite://x", "sqlite:///", "sqlite:///:memory:", "pg://u:hunter2@h"]
)
def test_a_bad_url_is_explained_without_being_quoted(opened, bad):
    with pytest.raises(CalibwatchError, match="sqlite:///") as caught:
        opened(bad)
    assert "hunter2" not in str(caught.value)


def test_a_file_that_is_deleted_while_in_use_takes_no_more_events(opened, tmp_path):
    store = opened(f"sqlite:///{tmp_path}/store.db")
    store.check()
    (tmp_path / "store.db").unlink()
    for call in (store.check, lambda: store.append([(0, b"lost")])):
        with pytest.raises(UnavailableError, match="deleted, moved or replaced"):
            call()

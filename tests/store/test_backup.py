import random

import pytest

from calibwatch.cli.backup import backup, restore
from calibwatch.errors import CalibwatchError, ConflictError, DamagedStateError, UnavailableError
from calibwatch.store.framing import seal, unseal
from calibwatch.store.sqlite import SqliteStore


def contents(store):
    return [store.snapshot(partition) for partition in range(store.partitions)]


@pytest.fixture
def live_url(tmp_path):
    return f"sqlite:///{tmp_path}/live.db"


@pytest.fixture
def live(opened, live_url):
    store, rng = opened(live_url, partitions=5), random.Random(1)
    for partition in range(4):
        store.append([(partition, seal(rng.randbytes(50))) for _ in range(300)])
        state = {f"모델\0\ud800 {number}": seal(rng.randbytes(number)) for number in range(100 * partition)}
        store.commit(store.acquire(partition, "w", 60), 100 * partition, state, [])
    return store


@pytest.fixture
def file(live, live_url, tmp_path):
    backup(tmp_path / "copy.backup", live_url)
    return tmp_path / "copy.backup"


def test_a_store_moves_from_sqlite_to_redis_to_a_cluster_and_back(opened, empty_url, live, file):
    for kind in ("redis", "cluster", "sqlite"):
        url = empty_url(kind)
        restore(file, url)
        store = opened(url)
        assert contents(store) == contents(live)
        assert store.log_bytes() == live.log_bytes()
        backup(file, url)
    assert store.append([(3, b"next"), (4, b"first")]) == [301, 1]
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:25], "cut short"),
        (lambda data: data + b"\0", "checksum"),
        (lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:], "checksum"),
        (lambda data: data.replace(b"backup 1", b"backup 2", 1), "newer release"),
        (lambda data: b"", "not a calibwatch backup"),
    ],
)
def test_a_bad_backup_is_refused_before_a_store_is_made(file, tmp_path, spoil, cause):
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(CalibwatchError, match=cause):
        restore(file, f"sqlite:///{tmp_path}/new.db")
    assert not (tmp_path / "new.db").exists()


def test_a_store_with_data_is_not_restored_into(opened, url, file):
    store = opened(url, partitions=5)
    store.append([(4, b"precious")])
    before = contents(store)
    store.close()
    with pytest.raises(ConflictError, match="not empty"):
        restore(file, url)
    assert contents(opened(url)) == before


def test_a_store_in_use_or_with_other_partitions_is_not_restored_into(opened, empty_url, file):
    url = empty_url("redis")
    store = opened(url)
    lease = store.acquire(0, "w", 60)
    with pytest.raises(ConflictError, match="a worker is running"):
        restore(file, url)
    store.renew([lease], 0)
    with pytest.raises(ConflictError, match="5 partitions and the store was created with 16"):
        restore(file, url)


def test_no_worker_starts_on_an_interrupted_restore(opened, empty_url, file, monkeypatch):
    def fail(*_):
        raise UnavailableError("disk full")

    monkeypatch.setattr(SqliteStore, "restore", fail)
    with pytest.raises(UnavailableError):
        restore(file, empty_url("sqlite"))
    with pytest.raises(DamagedStateError, match="has not finished"):
        opened(empty_url("sqlite"))


def test_a_failed_backup_leaves_the_last_one(live, live_url, file):
    before = file.read_bytes(), set(file.parent.iterdir())
    live.append([(4, seal(b"record")[:-1])])
    with pytest.raises(DamagedStateError, match="checksum"):
        backup(file, live_url)
    assert (file.read_bytes(), set(file.parent.iterdir())) == before


def test_backup_never_overwrites_another_kind_of_file(live, live_url, tmp_path):
    with pytest.raises(ConflictError, match="is not a calibwatch backup"):
        backup(tmp_path / "live.db", live_url)


def test_a_missing_path_is_named(live, live_url, tmp_path):
    for command in (backup, restore):
        with pytest.raises(CalibwatchError, match="absent/file: No such file"):
            command(tmp_path / "absent" / "file", live_url)


def test_format_1_stays_readable(opened, empty_url, tmp_path):
    written_by_first_release = (
        "63616c69627761746368206261636b757020310a0d0000000000000081aa706172746974696f6e73011b000000000000"
        "0083a66f666673657401a46b65797391c4016ba77265636f7264730111000000000000004342575401000000fd5c0910"
        "64fdad8d7611000000000000004342575401000000ac8b6ec5c9bf489432ec76db15c90d903ac2a796ce7a9f9233"
    )
    (tmp_path / "old.backup").write_bytes(bytes.fromhex(written_by_first_release))
    restore(tmp_path / "old.backup", empty_url("sqlite"))
    ((offset, state, [entry]),) = contents(opened(empty_url("sqlite")))
    assert (offset, unseal(state["k"]), entry.offset, unseal(entry.data)) == (1, (1, b"v"), 2, (1, b"2"))

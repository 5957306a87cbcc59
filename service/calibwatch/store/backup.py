"""A store as one file, which any kind of store can be filled from.

The file is a magic line, frames (a length, then that many bytes) and a checksum of all that. The first frame
is the manifest. Each partition follows as an index, its state's values, and its log's records.
"""

import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
from xxhash import xxh3_128

from calibwatch.errors import CalibwatchError, ConflictError, DamagedStateError
from calibwatch.settings import Settings
from calibwatch.store import open_store
from calibwatch.store.base import Entry, Snapshot, Store, decode_key, encode_key
from calibwatch.store.framing import unseal

_MAGIC_STEM = b"calibwatch backup "
_MAGIC = _MAGIC_STEM + b"1\n"
_LENGTH = struct.Struct("<Q")
_CHECKSUM_BYTES = 16


class Copied(NamedTuple):
    partitions: int
    file_bytes: int


class _Manifest(msgspec.Struct):
    partitions: int


class _Index(msgspec.Struct):
    offset: int
    keys: list[bytes]
    records: int


def write_backup(settings: Settings, path: Path) -> Copied:
    """Copy a store, live or not. ``path`` changes only once the whole copy is on disk."""
    if path.exists() and not _may_replace(path):
        raise ConflictError(f"{path} exists and is not a calibwatch backup; choose another name")
    with (
        closing(open_store(settings, read_only=True)) as store,
        tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder,
    ):
        draft = Path(folder, "draft")
        draft.touch(mode=0o600)
        checksum = xxh3_128()
        with draft.open("wb") as file:
            for piece in _pieces(store):
                checksum.update(piece)
                file.write(piece)
            file.write(checksum.digest())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    _sync_folder(path.parent)
    return Copied(store.partitions, path.stat().st_size)


def restore_backup(settings: Settings, path: Path) -> Copied:
    """Fill an empty store. Nothing is created or written until the whole file has been checked."""
    with path.open("rb") as file:
        _verify(file, path)
        partitions = msgspec.msgpack.decode(_read_frame(file), type=_Manifest).partitions
        with closing(open_store(settings.model_copy(update={"partitions": partitions}))) as store:
            _require_empty(store, partitions)
            store.mark_restoring(True)
            for partition in range(partitions):
                store.restore(partition, _read_snapshot(file))
            store.mark_restoring(False)
    return Copied(partitions, path.stat().st_size)


def _may_replace(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC_STEM)) in (_MAGIC_STEM, b"")


def _sync_folder(folder: Path) -> None:
    if os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _pieces(store: Store) -> Iterator[bytes]:
    yield _MAGIC
    yield from _frame(msgspec.msgpack.encode(_Manifest(store.partitions)))
    for partition in range(store.partitions):
        offset, state, tail = store.snapshot(partition)
        yield from _frame(msgspec.msgpack.encode(_Index(offset, list(map(encode_key, state)), len(tail))))
        for value in (*state.values(), *(entry.data for entry in tail)):
            unseal(value)  # A copy of damaged state must not replace a sound backup.
            yield from _frame(value)


def _frame(data: bytes) -> tuple[bytes, bytes]:
    return _LENGTH.pack(len(data)), data


def _verify(file: BinaryIO, path: Path) -> None:
    """Check the whole file, and leave it at its first frame."""
    magic = file.read(len(_MAGIC))
    if not magic.startswith(_MAGIC_STEM):
        raise CalibwatchError(f"{path} is not a calibwatch backup")
    if magic != _MAGIC:
        raise DamagedStateError(f"{path} is damaged, or is a backup from a newer release")
    checksum = xxh3_128(magic)
    end = path.stat().st_size - _CHECKSUM_BYTES
    for at in range(len(magic), end, 1 << 20):
        checksum.update(file.read(min(1 << 20, end - at)))
    if file.read() != checksum.digest():
        raise DamagedStateError(f"{path} is damaged or cut short: it fails its checksum")
    file.seek(len(magic))


def _require_empty(store: Store, partitions: int) -> None:
    if store.owners():
        raise ConflictError("a worker is running on the store; stop it before restoring")
    has_state = (store.committed_offset(number) or store.keys(number) for number in range(store.partitions))
    if any(store.log_bytes()) or any(has_state):
        raise ConflictError("the store is not empty; restore into a new SQLite file or an unused Redis")
    if store.partitions != partitions:
        raise ConflictError(
            f"the backup has {partitions} partitions and the store was created with {store.partitions}; "
            "restore into a new SQLite file or an unused Redis"
        )


def _read_frame(file: BinaryIO) -> bytes:
    return file.read(_LENGTH.unpack(file.read(_LENGTH.size))[0])


def _read_snapshot(file: BinaryIO) -> Snapshot:
    index = msgspec.msgpack.decode(_read_frame(file), type=_Index)
    state = {decode_key(key): _read_frame(file) for key in index.keys}
    tail = [Entry(index.offset + 1 + number, _read_frame(file)) for number in range(index.records)]
    return Snapshot(index.offset, state, tail)

"""Tables of any size in little memory: kept in a temporary file, and sorted by merging its runs."""

import io
import math
import weakref
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile, gettempdir

import polars as pl

from calibwatch.errors import CalibwatchError

# Larger runs take more memory while they are sorted, and leave fewer to merge. A merge holds a piece of each.
RUN_BYTES, PIECES_A_RUN = 32 << 20, 32
IN_MEMORY_BYTES = 32 << 20
HASHES_AT_ONCE = 4_000_000
HASH = "hash"
_KEY = "\0key"


class Spool:
    """Parts of one table, each of which is read back with the columns of all. The file has no name."""

    def __init__(self, parts: Iterable[pl.DataFrame] = ()) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends, self.height = [0], 0
        self.empty = pl.DataFrame()
        """The table without its rows."""
        for part in parts:
            self.add(part)

    def add(self, part: pl.DataFrame) -> None:
        packed = io.BytesIO()
        part.write_ipc_stream(packed, compression="lz4")
        try:
            self._file.seek(self._ends[-1])
            self._file.write(packed.getbuffer())
            self._file.flush()
        except OSError as error:
            raise CalibwatchError(
                f"cannot keep the rows in {gettempdir()}: {error.strerror}; set TMPDIR to a folder with room"
            ) from None
        self._ends.append(self._file.tell())
        self.empty, self.height = (
            pl.concat([self.empty, part.clear()], how="diagonal"),
            self.height + part.height,
        )

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, number: int) -> pl.DataFrame:
        self._file.seek(self._ends[number])
        part = pl.read_ipc_stream(self._file.read(self._ends[number + 1] - self._ends[number]))
        return part if part.columns == self.empty.columns else pl.concat([self.empty, part], how="diagonal")

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return map(self.__getitem__, range(len(self)))


class Sorted:
    """The rows that were added, by a number that each has, and those without it last.

    Equal rows go by their ``rank``, and then as they were added. It can be read more than once.
    """

    def __init__(self, key: pl.Expr) -> None:
        self._key, self._spool = key.cast(pl.Float64).fill_null(math.inf).alias(_KEY), Spool()
        self._firsts: list[tuple[float, int, int]] = []
        """For each piece: its first key, its rank and its number."""

    @property
    def height(self) -> int:
        return self._spool.height

    def add(self, run: pl.DataFrame, rank: int = 0) -> None:
        run = run.with_columns(self._key)
        run = run if run[_KEY].is_sorted() else run.sort(_KEY, maintain_order=True)
        rows = math.ceil(run.height * RUN_BYTES / PIECES_A_RUN / max(run.estimated_size(), 1))
        for piece in run.iter_slices(max(rows, 1)):
            self._firsts.append((piece[_KEY][0], rank, len(self._spool)))
            self._spool.add(piece)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Pieces are opened by their first rows. What precedes the next one's first is then complete."""
        firsts, held = sorted(self._firsts), dict[tuple[int, int], pl.DataFrame]()
        for start in range(0, len(firsts), PIECES_A_RUN):
            end = start + PIECES_A_RUN
            held |= {(rank, number): self._spool[number] for _, rank, number in firsts[start:end]}
            limit, *next_place = firsts[end] if end < len(firsts) else (math.inf, 1 << 62)
            complete = []
            for place in sorted(held):
                piece = held.pop(place)
                keys = piece[_KEY].to_numpy()
                cut = int(keys.searchsorted(limit, "right" if place < tuple(next_place) else "left"))
                complete.append(piece[:cut])
                if cut < piece.height:
                    held[place] = piece[cut:]
            rows = pl.concat(complete, rechunk=True)
            yield (rows if rows[_KEY].is_sorted() else rows.sort(_KEY, maintain_order=True)).drop(_KEY)


def runs(parts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The same rows in parts of about ``RUN_BYTES``."""
    held, size = [], 0.0
    for part in parts:
        held.append(part)
        if (size := size + part.estimated_size()) >= RUN_BYTES:
            yield pl.concat(held, how="diagonal", rechunk=True)
            held, size = [], 0
    if held:
        yield pl.concat(held, how="diagonal", rechunk=True)


def slices(parts: Iterable[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    """The same rows, this many at a time."""
    rest = None
    for part in parts:
        rest = part if rest is None else pl.concat([rest, part])
        whole = rest.height // size * size
        yield from rest[:whole].iter_slices(size)
        rest = rest[whole:]
    if rest is not None and rest.height:
        yield rest


def by_hash(spool: Spool) -> Iterator[pl.DataFrame]:
    """The rows in a few parts, so that those with one ``HASH`` are in the same."""
    count = math.ceil(spool.height / HASHES_AT_ONCE)
    for number in range(count):
        yield pl.concat(part.filter(pl.col(HASH) % count == number) for part in spool)

"""A partition's audit log. A block is zlib over MessagePack of rows like the head's."""

from calibwatch.formats.schema import Stored, require


class AuditHead(Stored):
    offset: int
    number: int
    clock: float
    rows: list[list[tuple[int, float, str | None, bytes]]]
    begun_at: list[float]
    announced: list[int] | None

    def verify(self) -> None:
        require(len(self.rows) == len(self.begun_at) == 2, "a lane is missing")


class AuditIndex(Stored):
    lanes: list[list[tuple[int, int, int, float]]]


class AuditBlock(Stored):
    packed: bytes

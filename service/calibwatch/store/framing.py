"""The envelope round every stored value, so that damage and newer formats are noticed before decoding."""

import struct

from xxhash import xxh3_64_intdigest

from calibwatch.errors import DamagedStateError

FORMAT_VERSION = 2
_MAGIC = b"CBWT"
_HEADER = struct.Struct("<4sIQ")  # Sixteen bytes, which keeps arrays in the payload aligned.


def seal(payload: bytes) -> bytes:
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, xxh3_64_intdigest(payload, FORMAT_VERSION)) + payload


def unseal(data: bytes) -> tuple[int, memoryview]:
    """The format's version, and the payload without a copy."""
    if len(data) < _HEADER.size:
        raise DamagedStateError(f"stored data is cut short: {len(data)} bytes do not hold a header")
    magic, version, checksum = _HEADER.unpack_from(data)
    if magic != _MAGIC or version == 0:
        raise DamagedStateError("stored data is damaged, or was not written by calibwatch")
    if version > FORMAT_VERSION:
        raise DamagedStateError(
            f"stored data has format {version}, from a newer release; this one reads up to {FORMAT_VERSION}"
        )
    payload = memoryview(data)[_HEADER.size :]
    if xxh3_64_intdigest(payload, version) != checksum:
        raise DamagedStateError("stored data is damaged: it fails its checksum")
    return version, payload

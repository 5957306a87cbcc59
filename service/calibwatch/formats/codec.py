"""Records and state as bytes: MessagePack decoded against declared types, inside a checksummed envelope."""

import math
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype

from calib_core.calibrators import Calibrator, from_dict
from calibwatch.errors import DamagedStateError
from calibwatch.formats.packing import pack, unpack
from calibwatch.store.framing import seal, unseal


def encode(value: object) -> bytes:
    return seal(_ENCODER.encode(value))


def decode(data: bytes, kind: Any, *, writable: bool = True) -> Any:
    """Arrays that need not be writable save a copy."""
    try:
        return _decoder(kind, writable).decode(unseal(data))
    except msgspec.DecodeError as error:
        raise DamagedStateError(f"stored data has a shape that this release does not know: {error}") from None


def _to_plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return _describe(value.dtype), value.shape, *pack(np.ascontiguousarray(value).reshape(-1))
    if isinstance(value, Calibrator):
        return value.to_dict()
    if isinstance(value, np.generic):
        return value.item()
    raise NotImplementedError(f"cannot store {type(value)}")


def _from_plain(writable: bool, kind: Any, plain: Any) -> object:
    if kind is Calibrator:
        return from_dict(plain)
    description, shape, *parts = plain
    return np.frombuffer(unpack(parts, math.prod(shape), writable=writable), _dtype(description)).reshape(
        shape
    )


@cache
def _describe(dtype: np.dtype[Any]) -> str:
    return msgspec.json.encode(dtype.descr if dtype.names else dtype.str).decode()


@cache
def _dtype(description: str) -> np.dtype[Any]:
    return descr_to_dtype(msgspec.json.decode(description))


@cache
def _decoder(kind: Any, writable: bool) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=partial(_from_plain, writable))


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_to_plain)

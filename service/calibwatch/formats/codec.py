"""Records and state as bytes: MessagePack of a declared format, inside a checksummed envelope."""

import math
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype

from calib_core.calibrators import Calibrator, from_dict
from calibwatch.errors import DamagedStateError
from calibwatch.formats.convert import Convert, converter
from calibwatch.formats.kinds import kind_of
from calibwatch.formats.packing import pack, unpack
from calibwatch.store.framing import seal, unseal


def encode(value: object, working: Any = None) -> bytes:
    """``working`` is the value's type, where its class does not tell all."""
    working = working or type(value)
    return seal(_ENCODER.encode(_storer(working)(value)))


def decode(data: bytes, working: Any, *, writable: bool = True) -> Any:
    """Working state from any format. Arrays that need not be writable save a copy."""
    version, payload = unseal(data)
    decoder, upgrade, load = _loader(working, version, writable)
    try:
        stored = decoder.decode(payload)
        return load(upgrade(stored) if upgrade else stored)
    except (msgspec.DecodeError, ValueError, LookupError) as error:
        raise DamagedStateError(f"stored data does not fit its format, {version}: {error}") from None


@cache
def _storer(working: Any) -> Convert:
    return converter(working, kind_of(working).stored)


@cache
def _loader(
    working: Any, version: int, writable: bool
) -> tuple[msgspec.msgpack.Decoder[Any], Convert | None, Convert]:
    kind = kind_of(working)
    schema, upgrade = {1: (kind.format_1, kind.upgrade), 2: (kind.stored, None)}[version]
    decoder = msgspec.msgpack.Decoder(schema, dec_hook=partial(_from_plain, writable))
    return decoder, upgrade, converter(kind.stored, working)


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


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_to_plain)

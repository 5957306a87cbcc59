import numpy as np
import pytest

from calibwatch.engine.join.layout import ROW
from calibwatch.formats.codec import decode, encode
from calibwatch.intake.batch import EVENT


@pytest.mark.parametrize("dtype", [EVENT, ROW, np.dtype("i8"), np.dtype("u1"), np.dtype("f8")])
@pytest.mark.parametrize("shape", [(0,), (1,), (256,), (1000, 3)])
@pytest.mark.parametrize("varying_share", [0, 0.3, 1])
def test_arrays_come_back_byte_for_byte(dtype, shape, varying_share):
    random = np.random.default_rng(0)
    data = random.integers(0, 256, (np.prod(shape), dtype.itemsize), np.uint8)
    data[:-1, random.random(dtype.itemsize) >= varying_share] = 7
    data[-1:, 1::2] = data[:1, 1::2]
    array = data.reshape(-1).view(dtype).reshape(shape)
    back = decode(encode(array), np.ndarray)
    assert (back.dtype, back.shape, back.tobytes()) == (dtype, shape, array.tobytes())
    assert back.flags.writeable


def test_what_events_share_is_stored_once():
    events = np.zeros(10_000, EVENT)
    events["weight"], events["key_high"] = 1, np.random.default_rng(0).integers(2**63, size=10_000)
    assert len(encode(events)) < 14 * 10_000

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibwatch.errors import DamagedStateError
from calibwatch.store.framing import FORMAT_VERSION, seal, unseal


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.binary(max_size=40))
def test_any_flipped_bit_or_cut_is_noticed(payload):
    sealed = seal(payload)
    assert unseal(sealed) == (FORMAT_VERSION, payload)
    whole = int.from_bytes(sealed)
    flipped = [(whole ^ 1 << bit).to_bytes(len(sealed)) for bit in range(8 * len(sealed))]
    for damaged in [*flipped, *(sealed[:end] for end in range(len(sealed))), sealed + b"\0"]:
        with pytest.raises(DamagedStateError):
            unseal(damaged)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"CBWT", "cut short"),
        (b"x" * 20, "not written by calibwatch"),
        (b"CBWT\3\0\0\0" + bytes(12), "format 3, from a newer release"),
        (seal(b"abc") + b"d", "checksum"),
    ],
)
def test_the_error_names_the_cause(data, cause):
    with pytest.raises(DamagedStateError, match=cause):
        unseal(data)


def test_format_1_stays_readable():
    assert unseal(b'CBWT\x01\x00\x00\x00\xfc@v\xf3@4"%bb') == (1, b"bb")

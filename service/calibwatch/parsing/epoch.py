"""Times as numbers."""

from calib_core.arrays import Floats

MAX_EPOCH_SECONDS = 1e11


def in_seconds(numbers: Floats) -> Floats:
    """From seconds, or milli-, micro- or nanoseconds, told apart by size."""
    seconds: Floats = numbers / 1000.0 ** sum(
        abs(numbers) >= MAX_EPOCH_SECONDS * step for step in (1, 1e3, 1e6)
    )
    return seconds

import pytest


def up_to_rounding(status):
    """The gain comes from sums of floats, whose last digit depends on how the rows were batched."""
    return status | {"gain_over_raw": pytest.approx(status["gain_over_raw"], abs=1e-12)}

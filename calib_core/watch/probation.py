"""A new map is compared with the one it replaced, on the rows that come after."""

from typing import Any

from calib_core.arrays import Floats
from calib_core.compiled import compiled_step

PROBATION_INFORMATION = 1500.0
# In nats. A map that is right falls this far behind from the start with probability under exp(-6).
WORSE_FROM_THE_START = 6.0
WORSE_LATELY = 12.0


@compiled_step
def ends_probation(step: Any, gains: Floats, weights: Floats, information: float) -> bool:
    gain = 0.0
    # A map that is certain too often wins between its misses, so no short run can tell against its successor.
    for i in range(0 if step.certainty_fails else len(gains)):
        gain += weights[i] * gains[i] / step.dispersion
    step.probation_total += gain
    step.probation_run = max(step.probation_run - gain, 0.0)
    step.probation_failed = (
        step.probation_total <= -WORSE_FROM_THE_START or step.probation_run >= WORSE_LATELY
    )
    step.probation_information -= information
    return bool(step.probation_failed or step.probation_information <= 0)

"""Judges a binary model's map from the positives that have come so far, long before its labels settle.

`cohorts` counts, `triangle` learns the delay curve, `change` looks for a change in how many positives come,
`timing` asks whether they only come sooner or later, `swing` whether such changes are usual, and `nowcast`
decides. Nothing here reads a clock.
"""

from calib_core.nowcast.change import Criteria
from calib_core.nowcast.cohorts import ENTRY, Cohorts, step_for
from calib_core.nowcast.nowcast import Finding, Nowcast
from calib_core.nowcast.triangle import DelayCurve

__all__ = ["ENTRY", "Cohorts", "Criteria", "DelayCurve", "Finding", "Nowcast", "step_for"]

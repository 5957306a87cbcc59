"""Measure and repair the calibration of probabilities. Arrays in, plain values out; no I/O."""

from calib_core import calibrators, cells, scores, sums
from calib_core.assemble import report_from_cells
from calib_core.calibrators import Calibrator, choose, fit, from_dict
from calib_core.reports import ReportBuilder, binned_report, report

__all__ = [
    "Calibrator",
    "ReportBuilder",
    "binned_report",
    "calibrators",
    "cells",
    "choose",
    "fit",
    "from_dict",
    "report",
    "report_from_cells",
    "scores",
    "sums",
]

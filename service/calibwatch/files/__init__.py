"""Users' files as columns of events: the one reader behind ``report``, ``fit``, ``replay`` and ``send``."""

from calibwatch.files.options import ReadOptions
from calibwatch.files.problems import Problems
from calibwatch.files.reader import read_events

__all__ = ["Problems", "ReadOptions", "read_events"]

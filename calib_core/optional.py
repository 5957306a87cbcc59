"""SciPy, which reports and fits need and applying a map does not. The light client comes without it."""

from typing import TYPE_CHECKING, NoReturn

__all__ = ["scipy"]


class _Absent:
    def __getattr__(self, name: str) -> NoReturn:
        raise ImportError("reports and fits need SciPy: pip install scipy")


try:
    import scipy
except ImportError:
    if not TYPE_CHECKING:
        scipy = _Absent()

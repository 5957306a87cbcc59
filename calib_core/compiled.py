"""Decorators for loops that must visit events one at a time."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import numba

from calib_core.linking import linked_only

F = TypeVar("F", bound=Callable[..., object])


def compiled(function: F) -> F:
    """Compile on first call, cache the machine code on disk, and release the GIL while it runs."""
    return _entry_point(function)


def compiled_in_place(function: F) -> F:
    """The same for a function that allocates nothing. Without reference counts it is quicker to call."""
    return _entry_point(function, _nrt=False)


def _entry_point(function: F, **options: bool) -> F:
    kernel = numba.njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy", **options)(function)
    # With nowhere to write, as in a read-only install with no home, each process compiles for itself.
    with suppress(RuntimeError):
        kernel.enable_caching()
    return cast(F, kernel)


def compiled_step(function: F) -> F:
    """For a function that only compiled code calls, and that allocates nothing.

    It needs no entry point for Python and no reference counts, which makes it quicker to compile and to call.
    """
    return cast(F, linked_only(function, error_model="numpy", _nrt=False, forceinline=True))


def compiled_stage(function: F) -> F:
    """A step that runs about once a block. Inlining it would only slow its callers' compiling."""
    return cast(F, linked_only(function, error_model="numpy", _nrt=False))

"""Has numba optimise a step once, inside the entry point that calls it.

Left to itself, numba optimises each function together with all that it calls, and makes machine code of the
result. A step five calls deep is thus compiled six times, and only the last copy ever runs.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.types.misc import unliteral

_NO_MACHINE_CODE = SimpleNamespace(set_env=lambda name, environment: None)


class _ForLinking(JITCodeLibrary):  # type: ignore[misc]
    """Code that is only ever linked into another library."""

    codegen = _NO_MACHINE_CODE

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _StepCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _ForLinking(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def linked_only(function: Callable[..., object], **options: object) -> Any:
    """It is not compiled again for each constant that it is called with, since the optimiser sees those."""
    step = numba.njit(
        pipeline_class=_StepCompiler, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options
    )(function)
    resolve = step.get_call_template
    step.get_call_template = lambda kinds, keywords: resolve(tuple(map(unliteral, kinds)), keywords)
    return step

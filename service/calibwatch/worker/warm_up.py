"""Loads the compiled loops, or compiles them on a first run, before any real event has to wait for that.

numba compiles one function at a time, and the watch's loop is half of the work. So while this process
compiles that, a second one puts the other loops in the cache.
"""

import contextlib
import gc
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numba.core import event

from calib_core.arrays import lengthened
from calib_core.nowcast import ENTRY, Cohorts
from calib_core.watch import Settled, Watch, scan
from calib_core.watch.blocks import BLOCK_ROWS
from calibwatch.engine.model import MonitoredModel
from calibwatch.engine.model_version import watch_policy
from calibwatch.engine.records import Events, Record
from calibwatch.formats.codec import decode, encode
from calibwatch.intake.batch import Batch
from calibwatch.intake.decode import columns_of
from calibwatch.intake.validate import Rules, validate
from calibwatch.settings import ModelSettings, Policies

COMPILING = "Compiling the inner loops for this CPU. Only the first run after installing waits for that."
_EVENTS = 4000


class _OnCompile(event.Listener):  # type: ignore[misc]
    """Tells the module of each function that was not in the cache."""

    def __init__(self, act: Callable[[str], object]) -> None:
        self._act = act

    def on_start(self, started: Any) -> None:
        self._act(started.data["dispatcher"].py_func.__module__)

    def on_end(self, ended: Any) -> None:
        pass


def warm_up(say: Callable[[str], object] = lambda text: None) -> None:
    """``say`` is called if there is anything to compile. Events can be stored long before this returns."""
    with contextlib.ExitStack() as helpers:
        compiled: list[str] = []

        def on_compile(module: str) -> None:
            compiled.append(module)
            if len(compiled) == 1:
                say(COMPILING)
                gc.disable()  # it would go over the compiler's objects again and again
                helpers.callback(gc.enable)
                if (os.cpu_count() or 1) > 1:
                    command, quiet = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
                    helpers.enter_context(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))

        with event.install_listener("numba:compile", _OnCompile(on_compile)):
            batch = _through_the_intake()
            _through_the_watch()
    _through_the_engine(batch)


def warm_up_offsets() -> None:
    """Apart, since nothing need wait for it: this loop runs only once a segment has offsets or drifts."""
    _through_the_watch("shop")


def _through_the_intake() -> Batch:
    scores = np.linspace(0.01, 0.99, _EVENTS)[np.arange(_EVENTS) * 617 % _EVENTS]
    columns = {
        "id": [*range(_EVENTS - 1), "A" * 32],
        "score": scores.tolist(),
        "outcome": [0, 1] * (_EVENTS // 2),
        "amount": [1] * _EVENTS,
    }
    batch, _ = validate(columns_of(columns), Rules(Policies(), 1, 0, {}), 1)
    stored: Events = decode(encode(Events(1, batch)), Record)
    return stored.batch


def _through_the_watch(*calibrate_by: str) -> None:
    rows = Settled(*(lengthened(column, _EVENTS) for column in msgspec.structs.astuple(Settled.empty(1))))
    rows.weights[:], rows.outcomes[::2] = 1, 1
    watch = Watch.start(1, 0)
    watch.observe(rows, watch_policy(ModelSettings(calibrate_by=calibrate_by)))
    watch.status()


def _through_the_engine(batch: Batch) -> None:
    model, settings = MonitoredModel(), ModelSettings(thresholds=(0.5,))
    Cohorts.start(1, 0).add(np.zeros(0, ENTRY))
    model.take(batch, np.ones(len(batch)), settings)
    model.take(batch, np.ones(len(batch)), settings, requests=np.zeros(len(batch), np.int64))
    for model_version in model.model_versions.values():
        model_version.watch.status()
        windows = model_version.windows
        windows.bins(windows.by_time.buckets, windows.bins_for(settings))


if __name__ == "__main__":
    gc.disable()
    event.register("numba:compile", _OnCompile(lambda module: module == scan.__name__ and sys.exit()))
    # Less than a block reaches the windows without the watch's loop.
    _through_the_engine(next(_through_the_intake().cut([0, BLOCK_ROWS - 1])))

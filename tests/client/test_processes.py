"""Exit, fork and import, each in a Python of its own."""

import os
import subprocess
import sys
import textwrap

START = """
import multiprocessing, os, sys, threading
from calibwatch.client import Client
client = Client(send_interval_seconds=600, refresh_interval_seconds=0.02, close_timeout_seconds=%s)
model = client.model("m")
"""


def run(stub, script, close_timeout_seconds=60):
    command = [sys.executable, "-c", START % close_timeout_seconds + textwrap.dedent(script)]
    environment = os.environ | {"CALIBWATCH_URL": stub.url}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def test_events_are_flushed_at_exit_and_nothing_heavy_was_imported(stub):
    modules = run(stub, "model.serve('a', 0.5); print(*sys.modules)").stdout.split()
    assert stub.ids() == ["a"]
    assert not {"river", "numba", "polars", "fastapi", "uvicorn", "redis", "pydantic"} & set(modules)
    ours = {name.split(".")[1] for name in modules if name.startswith("calibwatch.")}
    assert ours == {"client", "connection", "errors"}


def test_a_service_that_hangs_cannot_hold_up_the_exit(stub):
    stub.awake.clear()
    assert "1 dropped" in run(stub, "model.serve('a', 0.5)", close_timeout_seconds=0.2).stderr


def test_parent_and_children_each_send_their_own_events_once(stub):
    stub.calibrator = {"version": 3, "method": "temperature", "params": {"temperature": 2.0}}
    script = """
        model.wait_for_calibrator(60)
        model.serve("before", 0.5)
        if os.fork() == 0:
            model.serve("forked", 0.5)
            sys.exit()
        assert os.wait()[1] == 0
        worker = multiprocessing.get_context("fork").Process(target=model.serve, args=("worker", 0.5))
        worker.start()
        worker.join()
        model.serve("after", 0.5)
    """
    run(stub, script)
    assert stub.ids() == ["forked", "worker", "before", "after"]
    assert {event["calibrator_version"] for event in stub.events()} == {3}


def test_forking_while_other_threads_log_and_send_is_safe(stub):
    script = """
        import itertools
        done, numbers = threading.Event(), itertools.count()
        def busy():
            while not done.is_set():
                model.serve(next(numbers), 0.5)
                client.flush(0.001)
        threads = [threading.Thread(target=busy) for _ in range(2)]
        for thread in threads:
            thread.start()
        for child in range(15):
            if os.fork() == 0:
                model.serve(f"child {child}", 0.5)
                os._exit(0 if client.flush(60) else 1)
            assert os.wait()[1] == 0
        done.set()
        for thread in threads:
            thread.join()
        print(next(numbers))
    """
    logged = int(run(stub, script).stdout)
    assert sorted(stub.ids()) == sorted([*map(str, range(logged)), *(f"child {n}" for n in range(15))])

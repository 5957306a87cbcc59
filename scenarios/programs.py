"""Finding and waiting for the real programs that tests run against."""

import os
import shutil
import socket
import time
from contextlib import suppress
from itertools import cycle

import pytest

HOW_TO_GET = {
    "redis-server": "apt-get install redis-server",
    "redis-cli": "apt-get install redis-tools",
    "prometheus": "apt-get install prometheus",
    "promtool": "apt-get install prometheus",
    "prometheus-alertmanager": "apt-get install prometheus-alertmanager",
    "chromium": "apt-get install chromium fonts-liberation",
    "openssl": "apt-get install openssl",
    "helm": "micromamba install -c conda-forge kubernetes-helm",
    "docker-compose": "micromamba install -c conda-forge docker-compose",
}
_FIRST_PORT = 11_000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw20").removeprefix("gw"))
_PORTS = cycle(range(_FIRST_PORT, _FIRST_PORT + 1000))


def require(program):
    """The program's path. Where it is absent the test skips, or fails if REQUIRE_PROGRAMS is set."""
    path = shutil.which(program)
    if path is None:
        give_up = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
        give_up(f"needs {program}: {HOW_TO_GET[program]}")
    return path


def free_port():
    """Each process counts through ports of its own, below those that the system hands out."""
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            return port


def wait_until(condition, timeout=60, interval=0.05):
    """Poll until ``condition()`` is truthy and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {timeout} s: {condition}")
        time.sleep(interval)
    return value

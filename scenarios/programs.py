"""Finding and waiting for the real programs that tests run against."""

import os
import shutil
import socket
import time
from contextlib import suppress
from functools import cache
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
_BLOCKS = range(14_000, 31_000, 500)  # below the ports that the system hands out


def require(program):
    """The program's path. Where it is absent the test skips, or fails if REQUIRE_PROGRAMS is set."""
    path = shutil.which(program)
    if path is None:
        give_up = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
        give_up(f"needs {program}: {HOW_TO_GET[program]}")
    return path


@cache
def _own_ports():
    """A process claims a block of ports by keeping the first one bound until it exits."""
    for first in _BLOCKS:
        with suppress(OSError), socket.socket() as claim:
            claim.bind(("127.0.0.1", first))
            claim.detach()
            return cycle(range(first + 1, first + _BLOCKS.step))
    raise RuntimeError("every block of ports is claimed by another test run")


def free_port():
    """A port that no other process of this or another test run is given."""
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := next(_own_ports())))
            return port


def wait_until(condition, timeout=60, interval=0.05):
    """Poll until ``condition()`` is truthy and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {timeout} s: {condition}")
        time.sleep(interval)
    return value

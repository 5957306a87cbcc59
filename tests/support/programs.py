"""Finding and waiting for the real programs that tests run against."""

import os
import shutil
import socket
import time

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


def require(program):
    """The program's path. Where it is absent the test skips, or fails if REQUIRE_PROGRAMS is set."""
    path = shutil.which(program)
    if path is None:
        give_up = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
        give_up(f"needs {program}: {HOW_TO_GET[program]}")
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=60, interval=0.05):
    """Poll until ``condition()`` is truthy and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {timeout} s: {condition}")
        time.sleep(interval)
    return value

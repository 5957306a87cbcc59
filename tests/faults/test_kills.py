"""KILLS=100 runs the long form: that many on each store."""

import contextlib
import json
import os
import random
import signal
import threading
import time

import pytest

from scenarios.programs import wait_until
from scenarios.redis import RedisServer
from tests.support.faults import asking, assert_same_as_undisturbed, bodies, deliver

KILLS = int(os.environ.get("KILLS", "3"))


def kill_at_random(victim, done):
    """Most kills land under load; one in five lands while the service is starting or loading."""
    moments = random.Random(0)
    try:
        for _ in range(KILLS):
            if moments.random() < 0.8:
                wait_until(victim.ready, timeout=600)
            time.sleep(moments.uniform(0, 1.5))
            victim.stop(signal.SIGKILL)
            victim.launch()
    finally:
        done.set()


def as_lines(body):
    size = len(body["timestamp"])
    columns = {name: column if isinstance(column, list) else [column] * size for name, column in body.items()}
    return "\n".join(
        json.dumps(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)
    )


@pytest.mark.timeout(600 + 30 * KILLS)
@pytest.mark.parametrize("way", ["http to sqlite", "stream to redis"])
def test_kill_9_at_random_moments_loses_nothing_and_counts_nothing_twice(service, tmp_path, way):
    with RedisServer(tmp_path) if "redis" in way else contextlib.nullcontext() as server:
        victim = service(checkpoint_interval=0.4, **({"store": server.url} if server else {}))
        done, sent = threading.Event(), []
        killer = threading.Thread(target=kill_at_random, args=(victim, done))
        killer.start()
        for body in bodies(10**6):
            if server:
                server.client.xadd("calibwatch:events", {"json": as_lines(body)})
                wait_until(lambda: server.client.xlen("calibwatch:events") < 30, timeout=600, interval=0.01)
            else:
                deliver([victim], [body], len(sent))
            sent.append(body)
            if done.wait(0.005) and len(sent) > 150:
                break
        killer.join()
        if server:
            wait_until(lambda: server.client.xlen("calibwatch:events") == 0)
        assert_same_as_undisturbed(asking(victim), sent, by_stream=bool(server))
        assert victim.stop() == 0

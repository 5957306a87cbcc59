from contextlib import ExitStack, closing

import pytest

from calibwatch.settings import Settings
from calibwatch.store import open_store
from scenarios.redis import RedisCluster, RedisServer


@pytest.fixture(scope="package")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory):
    with RedisCluster(
        tmp_path_factory.mktemp("cluster"), replicas=False, cluster_node_timeout=15000
    ) as cluster:
        yield cluster


@pytest.fixture
def empty_url(request, tmp_path):
    """Call it with a kind of store for the URL of an empty one."""

    def of(kind):
        if kind == "sqlite":
            return f"sqlite:///{tmp_path}/store.db"
        shared = request.getfixturevalue(f"shared_{kind}")
        for server in shared.primaries() if kind == "cluster" else [shared]:
            server.client.flushall()
        return shared.url

    return of


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def url(request, empty_url):
    return empty_url(request.param)


@pytest.fixture
def opened():
    """Call it to open a store that is closed when the test ends."""
    with ExitStack() as stores:

        def at(url, read_only=False, **settings):
            store = open_store(Settings(store=url, **settings), read_only=read_only)
            return stores.enter_context(closing(store))

        yield at


@pytest.fixture
def store(opened, url):
    return opened(url)

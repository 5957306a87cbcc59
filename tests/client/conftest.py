import pytest

from calibwatch.client import Client
from tests.client.stub import Stub


@pytest.fixture
def stub():
    with Stub() as server:
        yield server
        server.awake.set()
        server.shutdown()


@pytest.fixture
def client(stub):
    with Client(stub.url, refresh_interval_seconds=0.02, close_timeout_seconds=0.1) as made:
        yield made

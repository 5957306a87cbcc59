import contextlib
import uuid

import pytest

from scenarios.service import Service


@pytest.fixture(scope="package")
def live(tmp_path_factory):
    """One service for the tests that only need a model of their own."""
    config = 'max_body_mb = 2\n[models.brief]\nwindows = ["2s", "all"]\n[models.careful]\nrefit = "approve"'
    with contextlib.closing(Service(tmp_path_factory.mktemp("live"), config)) as service:
        yield service.start()
        assert '"level": "error"' not in service.log.read_text()


@pytest.fixture
def model():
    return uuid.uuid4().hex

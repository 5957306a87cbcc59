from pathlib import Path

import pytest

from scenarios.service import Service

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public data sets in ../shared/data, which are not part of the project")
    return SHARED_DATA


@pytest.fixture
def service(tmp_path):
    """Call it to start a service; all of them share one folder, and end with the test."""
    started = []

    def start(config="", **settings):
        started.append(Service(tmp_path, config, **settings))
        return started[-1].start()

    yield start
    for each in started:
        each.close()

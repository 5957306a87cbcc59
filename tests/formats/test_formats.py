"""Every release must open, whole, what earlier releases stored.

``format-N.backup`` was written by ``write_fixture.py`` under format N, and ``format-N.json`` is what that
release answered about it. Never write them again: add a pair when the format changes.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.formats.write_fixture import answers, finish

HERE = Path(__file__).parent
FIXTURES = sorted(path.stem.removeprefix("format-") for path in HERE.glob("format-?.backup"))


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(each) for key, each in value.items()}
    if isinstance(value, list):
        return [approximately(each) for each in value]
    return pytest.approx(value, abs=1e-9) if isinstance(value, float) else value


@pytest.mark.parametrize("version", FIXTURES)
def test_a_stored_format_opens_whole_and_carries_on(service, tmp_path, version):
    restore = ["restore", HERE / f"format-{version}.backup", "--store", f"sqlite:///{tmp_path}/calibwatch.db"]
    subprocess.run([sys.executable, "-m", "calibwatch", *restore], check=True)
    expected = json.loads((HERE / f"format-{version}.json").read_text())
    running = service()
    assert answers(running) == approximately(expected["stored"])
    finish(running)
    assert answers(running) == approximately(expected["finished"])

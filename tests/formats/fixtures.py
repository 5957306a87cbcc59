"""Backups that releases wrote, and what they answered about them. None is ever written again."""

import json
from pathlib import Path

import pytest

from calibwatch.settings import Settings
from calibwatch.store.backup import restore_backup

HERE = Path(__file__).parent
FLEETS = sorted(path.stem for path in HERE.glob("fleet-*.backup"))


def restore(name, url):
    restore_backup(Settings(store=url), HERE / f"{name}.backup")


def recorded(name):
    return json.loads((HERE / f"{name}.json").read_text())


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(each) for key, each in value.items()}
    if isinstance(value, list):
        return [approximately(each) for each in value]
    return pytest.approx(value, abs=1e-9) if isinstance(value, float) else value

"""Writes the fixture of a new stored format: python -m tests.formats.write_fixture

With ``--released``, release 0.1.0 writes that of format 1.
"""

import contextlib
import json
import signal
import sys
import tempfile
from pathlib import Path

from calibwatch.settings import Settings
from calibwatch.store.backup import write_backup
from calibwatch.store.framing import FORMAT_VERSION
from scenarios.service import Service
from tests.formats import fleet, second_fleet
from tests.formats.fixtures import HERE
from tests.formats.released import unpack_release

if __name__ == "__main__":
    by_release = "--released" in sys.argv
    backup = HERE / f"fleet-{1 if by_release else FORMAT_VERSION}.backup"
    assert not backup.exists(), "a released format's fixture is never written again"
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Service(Path(folder), fleet.CONFIG)) as service,
    ):
        service.environment = unpack_release(folder) if by_release else {}
        service.start()
        if not by_release:
            second_fleet.fill(service)
        fleet.fill(service)
        expected = {"stored": fleet.answers(service.get)}
        if not by_release:
            expected["second"] = second_fleet.answers(service.get)
        service.stop(signal.SIGKILL)
        write_backup(Settings(store=service.settings["store"]), backup)
        fleet.finish(service.start())
        expected["finished"] = fleet.answers(service.get)
    backup.with_suffix(".json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")

"""Release 0.1.0, taken from the repository's history, to run beside this one."""

import subprocess
from pathlib import Path

import pytest

COMMIT = "453a27e"


def unpack_release(folder):
    """Returns the variables under which Python imports that release. Its first start compiles its loops."""
    command = ["git", "archive", COMMIT, "calib_core", "service"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"needs a clone that holds commit {COMMIT}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": f"{folder}:{folder}/service", "PYTHONSAFEPATH": "1"}

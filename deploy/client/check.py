"""Installs calibwatch-client alone, and has it serve every test vector's map from a real service.

From the repository's root: .venv/bin/python -m deploy.client.check
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from scenarios.service import Service

MOST_MEGABYTES = 100
VECTORS = Path("docs/test-vectors.json").resolve()
MODEL_SERVER = """
import importlib.util, json, sys
import numpy as np
from calibwatch.client import Client

assert not any(map(importlib.util.find_spec, ["scipy", "numba", "polars", "fastapi", "pydantic"]))
with Client(sys.argv[1]) as client:
    for number, vector in enumerate(json.load(open(sys.argv[2]))):
        model = client.model(str(number))
        assert model.wait_for_calibrator(30)
        for id, case in enumerate(vector["cases"]):
            expected = case.pop("served")
            np.testing.assert_allclose(model.serve(id, **case), expected, rtol=0, atol=1e-9)
    assert client.flush(30)
    stats = client.stats()
    assert stats.accepted and not (stats.rejected or stats.invalid or stats.dropped), stats
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, uv = Path(name), ".tools/bin/uv"
        python, service = folder / "venv/bin/python", Service(folder).launch()
        try:
            subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder / "venv"], check=True)
            install = [
                uv,
                "pip",
                "install",
                "-q",
                "--python",
                python,
                "--reinstall-package",
                "calibwatch-client",
            ]
            subprocess.run(
                [*install, "--compile-bytecode", "-c", "requirements.lock", "deploy/client"], check=True
            )
            files = (each for each in (folder / "venv/lib").rglob("*") if each.is_file())
            megabytes = sum(each.stat().st_size for each in files) / 1e6
            if megabytes > MOST_MEGABYTES:
                sys.exit(f"calibwatch-client takes {megabytes:.0f} MB, over {MOST_MEGABYTES}")
            service.wait_until_ready()
            vectors = json.loads(VECTORS.read_text())
            for number, vector in enumerate(vectors):
                service.http.put(
                    f"/v1/models/{number}/calibrator", json=vector["calibrator"]
                ).raise_for_status()
            subprocess.run([python, "-I", "-c", MODEL_SERVER, service.url, VECTORS], check=True)
        finally:
            service.close()
    print(
        f"calibwatch-client takes {megabytes:.0f} MB with its dependencies, and served {len(vectors)} maps."
    )


if __name__ == "__main__":
    main()

"""Installs calibwatch at the lowest versions that it allows, and on a newer Python, and uses each install.

From the repository's root: .venv/bin/python -m deploy.smoke NEWER_PYTHON
"""

import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from scenarios.engine import traffic
from scenarios.programs import wait_until
from scenarios.redis import RedisServer
from scenarios.service import Service
from tests.support.kafka import MockKafka

UV = Path(".tools/bin/uv").resolve()
CLIENT = """
import sys
from calibwatch.client import Client

with Client(sys.argv[1]) as client:
    model = client.model("default")
    assert model.wait_for_calibrator(60) and model.calibrator_version > 0
    model.serve("a", 0.5)
    assert client.flush(60) and client.stats().accepted == 1
"""


def smoke(folder: Path, base_python: str, options: list[str], store: str) -> None:
    def run(*arguments: object) -> str:
        return subprocess.check_output([python, *map(str, arguments)], cwd=folder, text=True)

    python = folder / "venv/bin/python"
    subprocess.run([UV, "venv", "-q", "--python", base_python, folder / "venv"], check=True)
    install = [UV, "pip", "install", "-q", "--python", python, "--reinstall-package", "calibwatch"]
    subprocess.run([*install, *options, "-r", "pyproject.toml", "--extra", "kafka", "."], check=True)
    scores, outcomes = traffic(0, 8000, shift=1)
    pairs = [json.dumps({"score": s, "outcome": o}) for s, o in zip(scores, outcomes.tolist(), strict=True)]
    (folder / "pairs.jsonl").write_text("\n".join(pairs))

    with ExitStack() as stack:
        kafka = stack.enter_context(MockKafka())
        kafka.send("events", ["\n".join(pairs).encode()])
        config = f'[kafka]\nbrokers = "{kafka.brokers}"\ntopics = ["events"]'
        service = stack.enter_context(closing(Service(folder, config, store=store)))
        service.python = python
        service.environment = {"PYTHONSAFEPATH": "1", "PYTHONWARNINGS": "default::DeprecationWarning"}
        service.start()
        wait_until(lambda: service.get("/v1/models/default/calibrator")["version"])
        wait_until(lambda: 'source_lag_messages{source="kafka"} 0' in service.http.get("/metrics").text)
        for path in ("/?model=default", "/v1/models/default/report?window=1h", "/openapi.json"):
            service.http.get(path).raise_for_status()
        service.http.post("/v1/models/default/apply", json={"score": [0.5], "version": 0}).raise_for_status()
        run("-c", CLIENT, service.url)
        assert "default" in run("-m", "calibwatch", "status", "--url", service.url)
        assert service.stop() == 0
        log = service.log.read_text()
        assert '"level": "error"' not in log, log
        assert not re.search(r"/calib(watch|_core)/\S+ \w*Warning", log), log
    for command in (
        ["send", "--help"],
        ["report", "pairs.jsonl"],
        ["backup", "copy", "--store", store],
        ["restore", "copy", "--store", "sqlite:///restored.db"],
    ):
        run("-m", "calibwatch", *command)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as name,
        RedisServer(Path(name)) as redis,
        ThreadPoolExecutor() as pool,
    ):
        installs = {
            "lowest": (sys.executable, ["--resolution", "lowest-direct"], redis.url),
            "newer": (sys.argv[1], ["-c", "requirements.lock"], f"sqlite:///{name}/newer.db"),
        }
        for done in [pool.submit(smoke, Path(name, kind), *how) for kind, how in installs.items()]:
            done.result()
    print("calibwatch works at its lowest versions, and on a newer Python.")


if __name__ == "__main__":
    main()

import subprocess
import sys
from pathlib import Path


def test_schemathesis_finds_no_server_error(service, tmp_path):
    fuzzed = service()
    fuzzed.send({"model": "0", "score": 0.5, "outcome": 1})
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{fuzzed.url}/openapi.json"]
    command += ["--checks=not_a_server_error", "--max-examples=25", "--seed=1", "--phases=coverage,fuzzing"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:]
    assert fuzzed.ready()
    assert '"level": "error"' not in fuzzed.log.read_text()

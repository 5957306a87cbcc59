"""Real Prometheus and Alertmanager processes on free loopback ports. Use each in a ``with`` block."""

import subprocess
import tempfile
from pathlib import Path

import httpx
import yaml

from scenarios.programs import free_port, require, wait_until

ALERT_RULES = Path(__file__).parents[2] / "deploy/helm/calibwatch/files/alerts.yml"


class _Server:
    def __init__(self, program, folder):
        self.program = require(program)
        self.folder = Path(tempfile.mkdtemp(prefix=program, dir=folder))
        self.address = f"127.0.0.1:{free_port()}"
        self.log = self.folder / "log"

    def write(self, name, content):
        (self.folder / name).write_text(yaml.safe_dump(content))
        return str(self.folder / name)

    def __enter__(self):
        command = [self.program, f"--web.listen-address={self.address}", *self.flags]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self.http = httpx.Client(base_url=f"http://{self.address}", timeout=60, trust_env=False)
        try:
            wait_until(self._ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.http.close()

    def _ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.program} exited:\n{self.log.read_text()}")
        try:
            return self.http.get("/-/ready").is_success
        except httpx.TransportError:
            return False


class Prometheus(_Server):
    """Scrapes the services at ``urls`` every second, as the job ``calibwatch``. ``rules`` is parsed YAML."""

    def __init__(self, folder, urls, *, token=None, rules=None, alertmanager=None):
        super().__init__("prometheus", folder)
        targets = [url.removeprefix("http://") for url in urls]
        job = {"job_name": "calibwatch", "static_configs": [{"targets": targets}]}
        config = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "scrape_configs": [job]}
        if token:
            job["authorization"] = {"credentials": token}
        if rules:
            config["rule_files"] = [self.write("rules.yml", rules)]
        if alertmanager:
            config["alerting"] = {
                "alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}]
            }
        self.flags = [
            f"--config.file={self.write('prometheus.yml', config)}",
            "--storage.tsdb.path=data",
            "--rules.alert.resend-delay=30s",
        ]

    def query(self, expression):
        """The samples now, as a list of (labels, value)."""
        answer = self.http.post("/api/v1/query", data={"query": expression}).json()
        assert answer["status"] == "success", f"{expression}: {answer}"
        return [(sample["metric"], float(sample["value"][1])) for sample in answer["data"]["result"]]

    def awaited(self, expression):
        """The samples, once there are some: one slow scrape makes every series stale for a moment."""
        return wait_until(lambda: self.query(expression))

    def value(self, expression):
        ((_, value),) = self.awaited(expression)
        return value

    def values(self, expression):
        return [value for _, value in self.query(expression)]


class Alertmanager(_Server):
    """``config`` is parsed YAML."""

    def __init__(self, folder, config):
        super().__init__("prometheus-alertmanager", folder)
        self.flags = [
            f"--config.file={self.write('alertmanager.yml', config)}",
            "--storage.path=data",
            "--cluster.listen-address=",
        ]

"""A real ``calibwatch serve`` process on a free loopback port."""

import os
import signal
import subprocess
import sys

import httpx

from scenarios.programs import free_port, wait_until


class Service:
    """``config`` is TOML text; other keywords become ``CALIBWATCH_*`` variables."""

    def __init__(self, folder, config="", **settings):
        self.port = settings.pop("port", None) or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.config = folder / f"config-{self.port}.toml"
        self.config.write_text(config)
        self.log = folder / f"serve-{self.port}.log"
        self.settings = {"store": f"sqlite:///{folder}/calibwatch.db", "port": self.port} | settings
        token = settings.get("admin_token")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)
        self.process, self.environment, self.python = None, {}, sys.executable

    def launch(self, log=None):
        variables = {f"CALIBWATCH_{name.upper()}": str(value) for name, value in self.settings.items()}
        with (log or self.log).open("a") as output:
            self.process = subprocess.Popen(
                [self.python, "-m", "calibwatch", "serve", "--config", str(self.config)],
                env=os.environ | self.environment | variables,
                stdout=output,
                stderr=output,
            )
        return self

    def start(self):
        return self.launch().wait_until_ready()

    def wait_until_ready(self):
        wait_until(self.ready, timeout=600)  # a fresh install compiles its loops first
        return self

    def ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the service exited:\n{self.log.read_text()}")
        try:
            return self.http.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def close(self):
        if self.process and self.process.poll() is None:
            self.stop(signal.SIGKILL)
        self.http.close()

    def get(self, path, **params):
        return self.http.get(path, params=params).raise_for_status().json()

    def send(self, events):
        return self.http.post("/v1/events", json=events).raise_for_status().json()

    def send_columns(self, **columns):
        plain = {name: getattr(column, "tolist", lambda c=column: c)() for name, column in columns.items()}
        return self.http.post("/v1/batches", json=plain).raise_for_status().json()

"""``calibwatch demo``."""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from calibwatch.cli.remote import Remote, Token
from calibwatch.errors import UnavailableError

BATCH = 100
BATCH_SECONDS = 0.1
SOUND_BATCHES = 40
SETTLED_BATCHES = 60
REGIME_BATCHES = 3000
REGIMES = ((0.6, 0.4), (1.0, -0.5), (1.4, 0.0), (1.0, 0.0))


def demo(
    url: Annotated[
        str | None, typer.Option(help="Send the traffic to this service instead of starting one.")
    ] = None,
    token: Token = None,
    port: Annotated[int, typer.Option(help="Port for the demo's own service; 0 picks a free one.")] = 8750,
    once: Annotated[bool, typer.Option("--once", help="Stop after the first recovery.")] = False,
) -> None:
    """Watch a simulated model drift, raise an alarm, get refitted and recover."""
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        remote = stack.enter_context(Remote(url or stack.enter_context(_own_service(port)), token))
        _play(remote, once=once, narrate=url is None or once)


@contextlib.contextmanager
def _own_service(port: int) -> Iterator[str]:
    typer.echo("Starting calibwatch on a temporary store.")
    from calibwatch.server import serving
    from calibwatch.settings import Settings

    with tempfile.TemporaryDirectory() as folder:
        settings = Settings.model_validate(
            {"store": f"sqlite:///{folder}/demo.db", "port": port, "log_level": "error"}
        )
        with serving(settings) as (worker, url):
            while not worker.started and not worker.stopping.wait(0.1):
                pass
            typer.echo(f"Follow along at {url}/?model=demo\n")
            yield url


def _play(remote: Remote, *, once: bool, narrate: bool) -> None:
    from calibwatch.simulation import SimulatedModel

    model, regimes, narrator = SimulatedModel(seed=0), itertools.cycle(REGIMES), _Narrator(remote)
    narrator.say("A calibrated model scores 1,000 payments a second, and their outcomes follow.")
    for number in itertools.count():
        if number % REGIME_BATCHES == SOUND_BATCHES:
            model.slope, model.shift = next(regimes)
            narrator.say(f"The world changes: the true logit is now {model.slope} * logit {model.shift:+}.")
        try:
            for body in model.batches(BATCH):
                remote.request("POST", "/v1/batches", json=body)
            if narrate and narrator.follow():
                if once:
                    return
                narrator.say("The traffic goes on, and changes every five minutes. Ctrl-C stops it.")
        except UnavailableError as error:
            narrator.say(str(error))
            time.sleep(2)
        time.sleep(BATCH_SECONDS)


class _Narrator:
    def __init__(self, remote: Remote) -> None:
        self._remote, self._started = remote, time.monotonic()
        self._incidents = self._versions = self._calm_batches = 0

    def say(self, text: str) -> None:
        typer.echo(f"{time.monotonic() - self._started:5.1f}s  {text}")

    def _get(self, path: str) -> Any:
        return self._remote.request("GET", f"/v1/models/demo{path}")

    def follow(self) -> bool:
        """Tell what is new. True once, when a refitted map has held for a while."""
        for incident in self._get("/incidents")["incidents"][self._incidents :]:
            self.say(f"ALARM      {incident['reason']}")
            self._incidents, self._calm_batches = self._incidents + 1, 0
        for version in self._get("/calibrators")["versions"][self._versions + 1 :]:
            params = ", ".join(f"{name}={value:.2f}" for name, value in version["params"].items())
            self.say(f"REFIT      version {version['version']} is now served: {version['method']} {params}")
            self._versions += 1
        self._calm_batches += self._versions > 0 and not self._get("")["alarm"]
        if self._calm_batches != SETTLED_BATCHES:
            return False
        self._calm_batches += 1
        raw, served = (self._get(f"/report?window=last_10000&view={view}") for view in ("raw", "served"))
        self.say(
            f"RECOVERED  over the last {raw['n']:,} pairs ECE is {served['ece']:.3f} as served, "
            f"against {raw['ece']:.3f} raw"
        )
        return True

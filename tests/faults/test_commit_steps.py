"""A worker in this process, on a store that fails just before or just after each kind of call."""

import contextlib
import itertools
import json

import pytest

from calibwatch.errors import UnavailableError
from calibwatch.intake.decode import decode_columns
from calibwatch.settings import Settings
from calibwatch.store import open_store
from calibwatch.worker.ingest import Ingest
from calibwatch.worker.published import choose
from calibwatch.worker.queries import Question
from calibwatch.worker.router import Router
from calibwatch.worker.worker import Worker
from scenarios.programs import wait_until
from tests.support.faults import assert_same_as_undisturbed, bodies


class Failing:
    """Every third call of ``method`` fails. Once ``dead``, nothing reaches the store, as after a crash."""

    def __init__(self, store, method, after):
        self._store, self._method, self._after = store, method, after
        self._calls, self.failures, self.dead, self.armed = itertools.count(), 0, False, False

    def __getattr__(self, name):
        attribute = getattr(self._store, name)

        def call(*arguments):
            fails = self.armed and name == self._method and next(self._calls) % 3 == 0
            if not self.dead and (self._after or not fails):
                result = attribute(*arguments)
            if fails or self.dead:
                self.failures += 1
                raise UnavailableError("injected")
            return result

        return call if callable(attribute) else attribute


@contextlib.contextmanager
def working(store, settings):
    worker = Worker(store, settings, "http://127.0.0.1:1")
    with worker.running():
        wait_until(lambda: worker.started)
        yield worker


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("method", ["append", "read", "commit", "renew"])
def test_a_failure_at_each_step_then_a_crash(tmp_path, method, after):
    settings = Settings(store=f"sqlite:///{tmp_path}/db", partitions=2, checkpoint_interval=0.01)
    sent = list(bodies(40))
    with contextlib.closing(open_store(settings)) as store:
        for part in (sent[:40], sent[40:80], sent[80:]):
            failing = Failing(store, method, after)
            with working(failing, settings) as worker:
                failing.armed, ingest = True, Ingest(worker, settings)
                for number, body in enumerate(part):
                    data = json.dumps(body).encode()
                    ingest.submit_request(decode_columns(data), data, None)
                    worker.wait_for_round(0.2 * (number % 15 == 0))
                wait_until(lambda failing=failing: failing.failures)
                failing.dead = True
        with working(store, settings) as worker, contextlib.closing(Router(worker, settings)) as router:

            def get(path, view="raw"):
                name, about = [*path.split("/")[3:], "status"][:2]
                if about == "calibrator":
                    return json.loads(choose(name, router.published_in_store(name), None).body)
                return json.loads(router.ask(Question(about, name, view=view)))

            assert_same_as_undisturbed(get, sent)
        assert max(store.log_bytes()) < 100  # a last tick of the clock may be left

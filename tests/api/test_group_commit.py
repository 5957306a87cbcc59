"""Requests that are stored together end as they would have one by one."""

import asyncio
import contextlib
import json
import time

import numpy as np
import pytest

from calibwatch.api.group_commit import GroupCommit
from calibwatch.errors import CalibwatchError, UnavailableError
from calibwatch.intake.feeds import Feed
from calibwatch.settings import Settings
from calibwatch.store import open_store
from calibwatch.worker.ingest import Ingest
from calibwatch.worker.queries import Survey
from calibwatch.worker.router import Router
from calibwatch.worker.worker import Worker
from scenarios.programs import wait_until

FEED, PAIR = Feed(), {"score": 0.5, "outcome": 1}


class Running:
    def __init__(self, worker, settings, router):
        self.worker, self.settings, self.router = worker, settings, router

    def together(self, requests):
        """Each is events, or bytes, and an idempotency key."""

        async def submit_all():
            commit = GroupCommit(Ingest(self.worker, self.settings), self.worker.log)
            bodies = [
                (each if isinstance(each, bytes) else json.dumps(each).encode(), key)
                for each, key in requests
            ]
            return await asyncio.gather(
                *(commit.submit(FEED, *each) for each in bodies), return_exceptions=True
            )

        return asyncio.run(submit_all())

    def statuses(self):
        for leased in self.worker.answerable():
            self.worker.catch_up(leased)
        return {each["model"]: each for each in self.router.survey(Survey("models")).items}


@pytest.fixture
def running(tmp_path):
    settings = Settings(store=f"sqlite:///{tmp_path}/db", partitions=2)
    with contextlib.closing(open_store(settings)) as store:
        worker = Worker(store, settings, "http://127.0.0.1:1")
        with worker.running(), contextlib.closing(Router(worker, settings)) as router:
            wait_until(lambda: worker.started, timeout=200)
            yield Running(worker, settings, router)


def test_a_random_mix_with_retries_is_answered_and_counted_as_if_one_by_one(running):
    def requests(prefix):
        random, distinct = np.random.default_rng(0), []
        for number in range(40):
            events = [
                {
                    "model": f"{prefix}{random.integers(4)}",
                    "score": random.choice([0.2, 0.7, 7]),
                    "outcome": 1,
                }
                for _ in range(random.integers(4))
            ]
            distinct.append((events, f"key {number}" if number % 3 else None))
        return [distinct[number] for number in random.integers(40, size=120)]

    for prefix in ("alone", "shared"):
        running.together([([PAIR | {"model": f"{prefix}{number}"} for number in range(4)], None)])
    alone = [running.together([request])[0] for request in requests("alone")]
    shared = [
        each for low in range(0, 120, 8) for each in running.together(requests("shared")[low : low + 8])
    ]
    statuses = running.statuses()
    assert shared == alone
    assert sum(len(rejections) for _, rejections in shared) > 20
    for number in range(4):
        assert statuses[f"shared{number}"]["counts"] == statuses[f"alone{number}"]["counts"]


def test_a_retry_in_another_group_brings_only_what_was_rejected(running):
    events = [PAIR, PAIR | {"timestamp": time.time() + 1000}]
    assert [list(each[1]) for each in running.together([(PAIR, None), (events, "k")])] == [[], [1]]
    running.settings.max_clock_skew = 2000
    for _ in range(2):
        assert running.together([(events, "k"), (PAIR, None)]) == [(2, {}), (1, {})]
    assert running.statuses()["default"]["counts"]["counted"] == 5


def test_one_requests_fault_or_warning_stays_its_own(running):
    broken, *sound = running.together(
        [(b"[\n{", None), (PAIR | {"model": "a", "ts": 1}, None), (PAIR | {"model": "b"}, None)]
    )
    assert isinstance(broken, CalibwatchError)
    assert sound == [(1, {}), (1, {})]
    assert {name: len(each["warnings"]) for name, each in running.statuses().items()} == {"a": 1, "b": 0}


def test_a_group_is_one_write_and_counts_once_if_that_is_repeated(running, monkeypatch):
    store, writes = running.worker.store, []
    append = store.append

    def lose_the_first_answer(records):
        offsets = append(records)
        writes.extend(data for _, data in records if b"Events" in data)
        if len(writes) == 1:
            raise UnavailableError("no answer")
        return offsets

    monkeypatch.setattr(store, "append", lose_the_first_answer)
    assert running.together([(PAIR, None)] * 30) == [(1, {})] * 30
    assert (len(writes), running.statuses()["default"]["counts"]["counted"]) == (2, 30)


def test_nobody_is_acknowledged_when_the_write_fails(running, monkeypatch):
    def fail(records):
        raise UnavailableError("the disk is full")

    monkeypatch.setattr(running.worker.store, "append", fail)
    assert [type(each) for each in running.together([(PAIR, None)] * 3)] == [UnavailableError] * 3

"""Announces the audit log's versions, proposals and incidents, from a thread of its own.

It reads what is committed, and its place in the log is committed after the receiver has answered. So each
entry is sent at least once, by whichever worker owns its partition, and nothing queues up in memory.
"""

import contextlib
import ssl
import threading
import time
from collections.abc import Iterator
from itertools import islice

import httpx
import msgspec
import structlog

from calibwatch.audit import messages
from calibwatch.audit.log import MAIN, SURPLUS, stored_head, stored_rows
from calibwatch.errors import UnavailableError
from calibwatch.settings import WebhookSettings
from calibwatch.views.plain import View
from calibwatch.worker.leased_partition import LeasedPartition
from calibwatch.worker.worker import Worker

ANNOUNCED = ("version", "proposal", "incident")
PAUSE_SECONDS = 1  # Slack takes a message a second
LONGEST_PAUSE_SECONDS = 60
TIMEOUT_SECONDS = 10
SUMMARY_SECONDS = 3600
ROWS_AT_ONCE = 100
logger = structlog.get_logger()


@contextlib.contextmanager
def announcing(worker: Worker, settings: WebhookSettings | None) -> Iterator[None]:
    """On leaving, a receiver is not waited for: what it has not confirmed is sent again."""
    stop = threading.Event()
    if settings:
        threading.Thread(target=Webhook(worker, settings, stop).run, name="webhook", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


class Webhook:
    def __init__(self, worker: Worker, settings: WebhookSettings, stop: threading.Event) -> None:
        self._worker, self._settings, self._stop = worker, settings, stop
        self._http = httpx.Client(
            timeout=TIMEOUT_SECONDS, verify=ssl.create_default_context(), trust_env=False
        )

    def run(self) -> None:
        summary_due = 0.0
        with self._http:
            while not self._stop.wait(PAUSE_SECONDS / 4):
                try:
                    self.announce(MAIN)
                    if time.monotonic() >= summary_due and self.announce(SURPLUS):
                        summary_due = time.monotonic() + SUMMARY_SECONDS
                except UnavailableError:
                    self._stop.wait(PAUSE_SECONDS)
                except Exception:
                    if not self._stop.is_set():
                        logger.exception("webhook failed")
                    self._stop.wait(LONGEST_PAUSE_SECONDS)

    def announce(self, lane: int) -> bool:
        """Says whether there was anything to send."""
        entries: list[View] = []
        reached: dict[LeasedPartition, int] = {}
        for leased in self._worker.answerable():
            with leased.lock:
                announced = leased.audit.head.announced if leased.audit.has_unannounced(lane) else None
            if announced:
                own, reached[leased] = self._read(leased.number, lane, announced[lane])
                entries += own
        entries.sort(key=lambda entry: entry["at"])
        for start in range(0, len(entries), messages.ENTRIES_PER_MESSAGE):
            if start:
                self._stop.wait(PAUSE_SECONDS)
            if not self._deliver(messages.body_of(entries[start : start + messages.ENTRIES_PER_MESSAGE])):
                return True
        for leased, number in reached.items():
            with leased.lock:
                leased.audit.note_announced(lane, number)
        if entries:
            self._stop.wait(PAUSE_SECONDS)
        return bool(entries)

    def _read(self, partition: int, lane: int, number: int) -> tuple[list[View], int]:
        """The entries after this number, and the last one read. Of the surplus, the latest of each sort."""
        store, found = self._worker.store, dict[object, View]()
        head = stored_head(store, partition)
        rows = stored_rows(store, partition, head, lane, number) if head else iter(())
        for row in islice(rows, ROWS_AT_ONCE if lane == MAIN else None):
            number, entry = row[0], msgspec.json.decode(row[3])
            if entry["kind"] in ANNOUNCED:
                alike = entry["model"], entry["model_version"], entry["kind"], entry["details"].get("kind")
                sort = number if lane == MAIN else alike
                found[sort] = entry | {"count": found.pop(sort, {}).get("count", 0) + 1}
        return list(found.values()), number

    def _deliver(self, body: bytes) -> bool:
        """Until it is taken, or the worker stops. The URL is a secret, so no fault names it."""
        pause, url = PAUSE_SECONDS, self._settings.url.get_secret_value()
        while not self._stop.is_set():
            headers, asked = messages.headers_of(body, self._settings.key(), time.time()), ""
            try:
                with self._http.stream("POST", url, content=body, headers=headers) as response:
                    if response.is_success:
                        self._worker.problems.clear("webhook_failing")
                        return True
                    fault, asked = f"answers {response.status_code}", response.headers.get("retry-after", "")
            except httpx.HTTPError as error:
                fault = f"cannot be reached ({type(error).__name__})"
            detail = f"the webhook's receiver {fault}; its messages are kept, and tried again"
            self._worker.problems.note("webhook_failing", detail, 2 * LONGEST_PAUSE_SECONDS)
            self._stop.wait(min(max(pause, float(asked) if asked.isdecimal() else 0), LONGEST_PAUSE_SECONDS))
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        return False

"""Reads Kafka topics in a consumer group, committing offsets only for what is stored."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import structlog
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient

from calibwatch.errors import CalibwatchError, UnavailableError
from calibwatch.settings import KafkaSettings
from calibwatch.sources.base import POLL_BYTES, POLL_MESSAGES, Delivery

_TIMEOUT_SECONDS = 3.0
_SECONDS_BETWEEN_WARNINGS = 30
_MOST_PER_CALL = 1000
_DEFAULTS = {
    "client.id": "calibwatch",
    "log_level": "0",
    "session.timeout.ms": "10000",
    "topic.metadata.refresh.interval.ms": "10000",
    "queued.max.messages.kbytes": "16384",
    "fetch.queue.backoff.ms": "10",
}
_REQUIRED = {"enable.auto.commit": "false", "auto.offset.reset": "earliest"}

Partition = tuple[str, int]


class KafkaTopics:
    name = "kafka"

    def __init__(self, settings: KafkaSettings) -> None:
        self._held: list[Any] = []
        self._origins: dict[Partition, str] = {}
        self._last_offsets: dict[Partition, int] = {}
        self._unacknowledged: dict[Partition, int] = {}
        self._uncommitted: dict[Partition, int] = {}
        self._commit_failed = False
        self._problem: str | None = None
        self._quiet_until: dict[int, float] = {}
        options = {name: value.get_secret_value() for name, value in settings.options.items()}
        if overruled := sorted(options.keys() & _REQUIRED.keys()):
            raise CalibwatchError(f"kafka.options cannot set {overruled[0]}: other values lose events")
        config: dict[str, Any] = _DEFAULTS | options | {"bootstrap.servers": settings.brokers}
        try:
            self._admin = AdminClient(config)
            callbacks = {"error_cb": self._note_error, "on_commit": self._note_commit}
            self._consumer = Consumer(config | _REQUIRED | callbacks | {"group.id": settings.group})
        except KafkaException as error:
            reason = error.args[0].str()
            for value in options.values():
                reason = reason.replace(f'"{value}"', "(hidden)")
            raise CalibwatchError(f"bad kafka.options: {reason}") from None
        self._consumer.subscribe(list(settings.topics), on_revoke=self._forget, on_lost=self._forget)

    def poll(self, timeout_seconds: float) -> list[Delivery]:
        """Messages stay held until their origin is known, so that a failed lookup skips none."""
        with _unavailable():
            self._admin.poll(0)  # Its error reports would pile up.
            if self._commit_failed:
                self._commit()
            if not self._held:
                self._take(timeout_seconds)
            runs = self._split_into_runs()
            deliveries = [self._delivery(partition, *run) for partition, run in runs.items()]
        for partition, (offsets, _) in runs.items():
            self._last_offsets[partition] = offsets[-1]
            self._unacknowledged[partition] = self._unacknowledged.get(partition, 0) + len(offsets)
        del self._held[: sum(len(offsets) for offsets, _ in runs.values())]
        problem, self._problem = self._problem, None
        if problem and not deliveries:
            raise UnavailableError(f"Kafka: {problem}")
        return deliveries

    def acknowledge(self) -> None:
        """The commit is not awaited: if it fails, the messages come again and count once."""
        self._uncommitted |= {each: self._last_offsets[each] + 1 for each in self._unacknowledged}
        self._unacknowledged.clear()
        with _unavailable():
            self._commit()

    def lag(self) -> int | None:
        """Over this worker's partitions, as of their last fetch."""
        with _unavailable():
            begun = [
                each for each in self._consumer.position(self._consumer.assignment()) if each.offset >= 0
            ]
            ends = [self._consumer.get_watermark_offsets(each, cached=True)[1] for each in begun]
        unread = sum(max(end - each.offset, 0) for each, end in zip(begun, ends, strict=True))
        return unread + len(self._held) + sum(self._unacknowledged.values())

    def close(self) -> None:
        self._consumer.close()

    def _commit(self) -> None:
        self._commit_failed = False
        if offsets := [TopicPartition(*partition, offset) for partition, offset in self._uncommitted.items()]:
            self._consumer.commit(offsets=offsets, asynchronous=True)

    def _take(self, timeout_seconds: float) -> None:
        """Asking for many messages waits until there are that many, so only the first is waited for."""
        room, taken = POLL_BYTES, 0
        while room > 0 and taken < POLL_MESSAGES:
            fitting = room * taken // (POLL_BYTES - room + 1)
            messages = self._consumer.consume(
                min(fitting + 1, _MOST_PER_CALL), 0 if taken else timeout_seconds
            )
            if not messages:
                break
            taken += len(messages)
            room -= sum(map(len, messages))
            for message in messages:
                if error := message.error():
                    self._problem = error.str()
                else:
                    self._held.append(message)

    def _split_into_runs(self) -> dict[Partition, tuple[list[int], list[Any]]]:
        """The held offsets and values by partition, up to the first offset that steps back."""
        runs: defaultdict[Partition, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
        for message in self._held:
            offsets, values = runs[message.topic(), message.partition()]
            offset = message.offset()
            if offsets and offset <= offsets[-1]:
                break
            offsets.append(offset)
            values.append(message.value() or b"")
        return runs

    def _delivery(self, partition: Partition, offsets: list[int], values: list[Any]) -> Delivery:
        # Offsets that step back mean a redelivery or a topic that was made again; its id tells which.
        if partition not in self._origins or offsets[0] <= self._last_offsets.get(partition, -1):
            topic, number = partition
            self._uncommitted.pop(partition, None)
            self._origins[partition] = f"kafka/{self._identify(topic)}/{number}"
        return Delivery(self._origins[partition], offsets, values, partition[0])

    def _identify(self, topic: str) -> str:
        cluster = self._consumer.list_topics(topic, timeout=_TIMEOUT_SECONDS)
        name = f"{cluster.cluster_id}/{topic}"
        # Only the controller gives topic ids. It is -1 during an election, which the call below waits out;
        # Kafka look-alikes name one that is no broker.
        if cluster.controller_id >= 0 and cluster.controller_id not in cluster.brokers:
            return name
        answers = self._admin.describe_topics(TopicCollection([topic]), request_timeout=_TIMEOUT_SECONDS)
        return f"{name}/{answers[topic].result().topic_id}"

    def _forget(self, _consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """The next owner starts from the committed offset, and what it repeats counts once."""
        gone = {(each.topic, each.partition) for each in partitions}
        self._held = [each for each in self._held if (each.topic(), each.partition()) not in gone]
        for partition in gone:
            for table in (self._origins, self._last_offsets, self._unacknowledged, self._uncommitted):
                table.pop(partition, None)

    def _note_error(self, error: KafkaError) -> None:
        if error.fatal() or error.code() in (KafkaError._ALL_BROKERS_DOWN, KafkaError._AUTHENTICATION):
            self._problem = error.str()
        elif time.monotonic() >= self._quiet_until.get(error.code(), 0):
            self._quiet_until[error.code()] = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            structlog.get_logger().warning("Kafka reported a problem", problem=error.str())

    def _note_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        """Have the next poll repeat a commit that failed, or a quiet topic would show lag for good."""
        for each in partitions:
            partition = (each.topic, each.partition)
            if not (error or each.error) and self._uncommitted.get(partition) == each.offset:
                del self._uncommitted[partition]
        self._commit_failed |= bool(error) or any(each.error for each in partitions)


@contextmanager
def _unavailable() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise UnavailableError(f"Kafka: {error.args[0].str()}") from None

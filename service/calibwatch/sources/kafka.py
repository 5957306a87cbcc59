"""Reads Kafka topics in a consumer group, committing offsets only for what is stored.

librdkafka reports a lasting fault once, and then stays silent. So each is kept until something shows that it
has passed: a fetch from the partition, a place in the group, a commit.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import structlog
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient

from calibwatch.errors import CalibwatchError, UnavailableError
from calibwatch.settings import KafkaSettings
from calibwatch.sources.base import POLL_BYTES, POLL_MESSAGES, Delivery
from calibwatch.sources.kafka_probe import TIMEOUT_SECONDS, Partition, Probe

REBUILD_SECONDS = 5
_SECONDS_BETWEEN_WARNINGS = 30
_MOST_PER_CALL = 1000
_DEFAULTS = {
    "client.id": "calibwatch",
    "log_level": "0",
    "allow.auto.create.topics": "false",
    "session.timeout.ms": "10000",
    "topic.metadata.refresh.interval.ms": "10000",
    "queued.max.messages.kbytes": "16384",
    "fetch.queue.backoff.ms": "10",
}
_REQUIRED = {"enable.auto.commit": "false", "auto.offset.reset": "earliest"}
_DENIED = (KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError.TOPIC_AUTHORIZATION_FAILED)
_REGISTRY_HEAD_BYTES = 5


class KafkaTopics:
    name = "kafka"

    def __init__(self, settings: KafkaSettings) -> None:
        self._held: list[Any] = []
        self._origins: dict[Partition, str] = {}
        self._last_offsets: dict[Partition, int] = {}
        self._unacknowledged: dict[Partition, int] = {}
        self._uncommitted: dict[Partition, int] = {}
        self._commit_failed = False
        self._faults: dict[Partition | Literal["group", "connection"], str] = {}
        self._has_joined = False
        self._rebuild_at = math.inf
        self._quiet_until: dict[int, float] = {}
        options = {_option_name(name): value.get_secret_value() for name, value in settings.options.items()}
        if overruled := sorted(options.keys() & _REQUIRED.keys()):
            raise CalibwatchError(f"kafka.options cannot set {overruled[0]}: other values lose events")
        config: dict[str, Any] = _DEFAULTS | options | {"bootstrap.servers": settings.brokers}
        own = {"error_cb": self._note_error, "on_commit": self._note_commit, "enable.partition.eof": "true"}
        self._config, self._topics = config | _REQUIRED | own | {"group.id": settings.group}, settings.topics
        try:
            self._admin = AdminClient(config)
            self._consumer = Consumer(self._config)
        except KafkaException as error:
            reason = error.args[0].str()
            for value in options.values():
                reason = reason.replace(f'"{value}"', "(hidden)")
            raise CalibwatchError(f"bad kafka.options: {reason}") from None
        self._probe = Probe(self._admin, settings.group, settings.topics)
        self._subscribe()

    def poll(self, timeout_seconds: float) -> list[Delivery]:
        """Messages stay held until their origin is known, so that a failed lookup skips none."""
        with _unavailable():
            self._admin.poll(0)  # Its error reports would pile up.
            if time.monotonic() > self._rebuild_at:
                self._rebuild()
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
        return deliveries

    def acknowledge(self) -> None:
        """The commit is not awaited: if it fails, the messages come again and count once."""
        self._uncommitted |= {each: self._last_offsets[each] + 1 for each in self._unacknowledged}
        self._unacknowledged.clear()
        with _unavailable():
            self._commit()

    def lag(self) -> int | None:
        """Over this worker's partitions, by where the brokers say that they end now."""
        with _unavailable():
            assigned = self._consumer.position(self._consumer.assignment())
            # The next good fetch then reports the partition's end again, though no message has come.
            if failing := [each for each in assigned if (each.topic, each.partition) in self._faults]:
                self._consumer.pause(failing)
                self._consumer.resume(failing)
        positions = {(each.topic, each.partition): each.offset for each in assigned}
        # A missing topic is reported as its partition 0. The probe knows better, since it asks again.
        self._faults = {
            key: each for key, each in self._faults.items() if isinstance(key, str) or key in positions
        }
        fault, ends, starts = self._probe.refresh(positions)
        if not fault:
            self._faults.pop("connection", None)
        reached = starts | {partition: offset for partition, offset in positions.items() if offset >= 0}
        if not self._has_joined or positions.keys() - (ends.keys() & reached.keys()) or (fault and not ends):
            return None
        unread = sum(max(ends[partition] - reached[partition], 0) for partition in positions)
        return unread + len(self._held) + sum(self._unacknowledged.values())

    def fault(self) -> str | None:
        fault = next(iter(self._faults.values()), self._probe.latest.fault)
        return fault and f"Kafka: {fault}"

    def close(self) -> None:
        self._probe.close()
        self._close_consumer()

    def _subscribe(self) -> None:
        self._consumer.subscribe(
            list(self._topics), on_assign=self._note_joined, on_revoke=self._forget, on_lost=self._forget
        )

    def _close_consumer(self) -> None:
        with suppress(KafkaException):  # After a fatal error it closes, and raises that error again.
            self._consumer.close()

    def _rebuild(self) -> None:
        """A consumer never recovers from a fatal error. What it had not committed comes again."""
        self._close_consumer()
        known = {*self._origins, *(each for each in self._faults if isinstance(each, tuple))}
        self._forget(self._consumer, [TopicPartition(*partition) for partition in known])
        self._held, self._has_joined = [], False
        self._consumer = Consumer(self._config)
        self._subscribe()
        self._rebuild_at = math.inf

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
                    self._note_event(error, (message.topic(), message.partition()))
                else:
                    self._held.append(message)
                    if self._faults:
                        self._faults.pop((message.topic() or "", message.partition() or 0), None)

    def _split_into_runs(self) -> dict[Partition, tuple[list[int], list[Any]]]:
        """The held offsets and values by partition, up to the first offset that steps back."""
        runs: defaultdict[Partition, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
        for message in self._held:
            offsets, values = runs[message.topic(), message.partition()]
            offset = message.offset()
            if offsets and offset <= offsets[-1]:
                break
            offsets.append(offset)
            value = message.value() or b""
            values.append(value if value[:1] != b"\0" else _without_registry_head(value))
        return runs

    def _delivery(self, partition: Partition, offsets: list[int], values: list[Any]) -> Delivery:
        # Offsets that step back mean a redelivery or a topic that was made again; its id tells which.
        if partition not in self._origins or offsets[0] <= self._last_offsets.get(partition, -1):
            topic, number = partition
            self._uncommitted.pop(partition, None)
            self._origins[partition] = f"kafka/{self._identify(topic)}/{number}"
        return Delivery(self._origins[partition], offsets, values, partition[0])

    def _identify(self, topic: str) -> str:
        cluster = self._consumer.list_topics(topic, timeout=TIMEOUT_SECONDS)
        name = f"{cluster.cluster_id}/{topic}"
        # Only the controller gives topic ids. It is -1 during an election, which the call below waits out;
        # Kafka look-alikes name one that is no broker.
        if cluster.controller_id >= 0 and cluster.controller_id not in cluster.brokers:
            return name
        answers = self._admin.describe_topics(TopicCollection([topic]), request_timeout=TIMEOUT_SECONDS)
        return f"{name}/{answers[topic].result().topic_id}"

    def _forget(self, _consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """The next owner starts from the committed offset, and what it repeats counts once."""
        gone = {(each.topic, each.partition) for each in partitions}
        self._held = [each for each in self._held if (each.topic(), each.partition()) not in gone]
        for partition in gone:
            self._faults.pop(partition, None)
            for table in (self._origins, self._last_offsets, self._unacknowledged, self._uncommitted):
                table.pop(partition, None)

    def _note_joined(self, *_: object) -> None:
        self._has_joined = True
        self._faults.pop("group", None)

    def _note_event(self, error: KafkaError, where: tuple[Any, Any]) -> None:
        topic, _ = where
        if error.code() == KafkaError._PARTITION_EOF:
            self._faults.pop(where, None)
        elif error.fatal() or error.code() == KafkaError._FATAL:
            self._note_error(error)
        elif not topic:
            self._faults["group"] = error.str()
        else:
            self._faults[where] = f"topic {topic}: {error.str()}"

    def _note_error(self, error: KafkaError) -> None:
        if error.fatal() or error.code() == KafkaError._FATAL:
            self._faults["group"] = error.str()
            self._rebuild_at = min(self._rebuild_at, time.monotonic() + REBUILD_SECONDS)
        elif error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
            self._faults["connection"] = error.str()
        elif time.monotonic() >= self._quiet_until.get(error.code(), 0):
            self._quiet_until[error.code()] = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            structlog.get_logger().warning("Kafka reported a problem", problem=error.str())

    def _note_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        """Have the next poll repeat a commit that failed, or a quiet topic would show lag for good."""
        for each in partitions:
            partition = (each.topic, each.partition)
            if not (error or each.error) and self._uncommitted.get(partition) == each.offset:
                del self._uncommitted[partition]
        errors = list(filter(None, [error, *(each.error for each in partitions)]))
        self._commit_failed |= bool(errors)
        if denied := [each for each in errors if each.code() in _DENIED]:
            self._faults["group"] = f"cannot commit: {denied[0].str()}"
        elif not errors and self._rebuild_at == math.inf:
            self._faults.pop("group", None)


def _option_name(name: str) -> str:
    """A shell cannot pass on a variable with a dot in its name, so an underscore may stand for one."""
    return name if "." in name or name == "log_level" else name.replace("_", ".")


def _without_registry_head(value: bytes) -> bytes:
    """Schema Registry puts a zero and a schema's number first. What is not JSON after that is left whole."""
    rest = value[_REGISTRY_HEAD_BYTES:].strip()
    return rest if rest[:1] + rest[-1:] in (b"{}", b"[]") else value


@contextmanager
def _unavailable() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise UnavailableError(f"Kafka: {error.args[0].str()}") from None

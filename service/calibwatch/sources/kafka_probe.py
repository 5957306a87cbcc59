"""Asks the brokers whether the topics are there, and where their partitions end.

The consumer's own figures stand still while it is not polled, and leave out partitions it has not read.
"""

import re
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from confluent_kafka import ConsumerGroupTopicPartitions, IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

TIMEOUT_SECONDS = 3.0
_PATIENCE_SECONDS = 0.5
_OFFSETS: Any = OffsetSpec

Partition = tuple[str, int]


class Findings(NamedTuple):
    """``starts`` has where reading will begin, for the partitions that have not been read."""

    fault: str | None
    ends: dict[Partition, int]
    starts: dict[Partition, int]


class Probe:
    def __init__(self, admin: AdminClient, group: str, topics: Sequence[str]) -> None:
        self._admin, self._group, self._topics = admin, group, topics
        self._thread = ThreadPoolExecutor(1)
        self._asked: Future[Findings] | None = None
        self.latest = Findings(None, {}, {})

    def refresh(self, positions: dict[Partition, int]) -> Findings:
        """A broker that is slow to answer does not hold up the reading of the others."""
        self._asked = self._asked or self._thread.submit(self._find, positions)
        if wait([self._asked], _PATIENCE_SECONDS).done:
            asked, self._asked = self._asked, None
            self.latest = asked.result()
        return self.latest

    def close(self) -> None:
        self._thread.shutdown()

    def _find(self, positions: dict[Partition, int]) -> Findings:
        fault = None
        try:
            fault = next(filter(None, map(self._fault_of, self._topics)), None)
            unread = [partition for partition, offset in positions.items() if offset < 0]
            starts = self._offsets(unread, _OFFSETS.earliest())
            for partition, offset in self._committed(unread).items():
                starts[partition] = max(starts[partition], offset)
            return Findings(fault, self._offsets(positions, _OFFSETS.latest()), starts)
        except KafkaException as error:
            return Findings(fault or error.args[0].str(), {}, {})

    def _fault_of(self, topic: str) -> str | None:
        if topic.startswith("^"):
            names = self._admin.list_topics(timeout=TIMEOUT_SECONDS).topics
            return None if any(re.match(topic, name) for name in names) else f"no topic fits {topic}"
        error = self._admin.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic].error
        return f"topic {topic}: {error.str()}" if error else None

    def _offsets(self, partitions: Iterable[Partition], which: Any) -> dict[Partition, int]:
        if not (asked := {TopicPartition(*partition): which for partition in partitions}):
            return {}
        answers = self._admin.list_offsets(
            asked, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=TIMEOUT_SECONDS
        )
        return {(each.topic, each.partition): answer.result().offset for each, answer in answers.items()}

    def _committed(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        if not partitions:
            return {}
        asked = ConsumerGroupTopicPartitions(self._group, [TopicPartition(*each) for each in partitions])
        answer = self._admin.list_consumer_group_offsets([asked], request_timeout=TIMEOUT_SECONDS)
        return {
            (each.topic, each.partition): each.offset
            for each in answer[self._group].result().topic_partitions
        }

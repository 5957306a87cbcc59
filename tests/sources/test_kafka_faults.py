"""Faults that librdkafka reports only once, made by its mock cluster."""

from contextlib import ExitStack, closing, suppress

import pytest

from calibwatch.errors import UnavailableError
from calibwatch.intake.decode import decode_messages
from calibwatch.settings import Settings
from calibwatch.sources import open_sources
from scenarios.programs import wait_until
from tests.support.kafka import confluent_kafka
from tests.support.kafka_faults import FETCH, HEARTBEAT, JOIN_GROUP, FaultyKafka

Code = confluent_kafka.KafkaError
QUICK = {
    "session.timeout.ms": "3000",
    "heartbeat.interval.ms": "100",
    "fetch.error.backoff.ms": "5",
    "fetch.wait.max.ms": "20",
    "topic.metadata.refresh.interval.ms": "200",
}


class Reader:
    """Drives a source as a worker does."""

    def __init__(self, source):
        self.source, self.messages = source, []

    def fault(self):
        with suppress(UnavailableError):
            self.source.lag()
            self.messages += [message for each in self.source.poll(0.05) for message in each.messages]
            self.source.acknowledge()
        return self.source.fault() or ""

    def keeps_reporting(self, cause):
        wait_until(lambda: cause in self.fault(), interval=0)
        return all(cause in self.fault() for _ in range(10))

    def is_mended(self, messages):
        return wait_until(lambda: not self.fault() and set(self.messages) == messages, interval=0)


@pytest.fixture
def kafka():
    with FaultyKafka() as cluster:
        cluster.send("events", [b"first"], 0)
        yield cluster


@pytest.fixture
def reader(kafka):
    with ExitStack() as sources:

        def start(*topics, **options):
            settings = {"brokers": kafka.brokers, "topics": ["events", *topics], "options": QUICK | options}
            (source,) = open_sources(Settings(kafka=settings), bool)
            return Reader(sources.enter_context(closing(source)))

        yield start


def test_a_missing_topic_shows_while_another_flows(kafka, reader):
    kafka.set_topic_error("evnets", Code.UNKNOWN_TOPIC_OR_PART)
    reading = reader("evnets")
    wait_until(lambda: reading.fault() and reading.messages, interval=0)
    assert reading.keeps_reporting("topic evnets: Broker: Unknown topic")
    kafka.set_topic_error("evnets", Code.NO_ERROR)
    assert reading.is_mended({b"first"})


def test_a_missing_read_permission_shows_with_its_lag_until_it_is_given(kafka, reader):
    kafka.fail(FETCH, Code.TOPIC_AUTHORIZATION_FAILED)
    reading = reader()
    assert reading.keeps_reporting("Topic authorization failed")
    wait_until(lambda: reading.source.lag() == 1)
    kafka.mend(FETCH)
    assert reading.is_mended({b"first"})

    kafka.fail(FETCH, Code.TOPIC_AUTHORIZATION_FAILED)
    assert reading.keeps_reporting("Topic authorization failed")
    kafka.mend(FETCH)
    assert reading.is_mended({b"first"})
    assert reading.messages == [b"first"]


def test_a_missing_group_permission_shows_and_the_lag_is_not_zero(kafka, reader):
    kafka.fail(JOIN_GROUP, Code.GROUP_AUTHORIZATION_FAILED)
    reading = reader()
    assert reading.keeps_reporting("Group authorization failed")
    assert reading.source.lag() is None
    kafka.mend(JOIN_GROUP)
    assert reading.is_mended({b"first"})


def test_reading_goes_on_after_a_fatal_error(kafka, reader, monkeypatch):
    monkeypatch.setattr("calibwatch.sources.kafka.REBUILD_SECONDS", 0)
    reading = reader(**{"group.instance.id": "one"})
    assert reading.is_mended({b"first"})
    kafka.fail(HEARTBEAT, Code.FENCED_INSTANCE_ID, times=1)
    wait_until(lambda: "fenced" in reading.fault(), interval=0)
    kafka.send("events", [b"second"], 0)
    assert reading.is_mended({b"first", b"second"})


def test_the_lag_grows_while_nothing_is_polled(kafka, reader):
    reading = reader(**{"queued.min.messages": "1"})
    assert reading.is_mended({b"first"})
    for partition in range(4):
        kafka.send("events", [b"more"] * 5, partition)
        wait_until(lambda partition=partition: reading.source.lag() == 5 * (partition + 1))


def test_schema_registry_json_is_read_and_its_other_formats_are_named(kafka, reader):
    head, event = b"\0\0\0\0\x7b", b'{"score":0.5,"outcome":1}'
    avro, protobuf = head + b"\x08tx-1\0\0\0?", head + b"\0\n\x04tx-1"
    kafka.send("events", [head + event, avro, protobuf], 0)
    reading = reader()
    assert reading.is_mended({b"first", event, avro, protobuf})
    columns, _ = decode_messages(reading.messages[1:], 1000)
    assert columns.fields["score"][0] == 0.5
    assert ["Avro or Protobuf" in reason for reason, _ in columns.malformed.values()] == [True, True]

import sys
from contextlib import ExitStack, closing, suppress

import pytest

from calibwatch.errors import CalibwatchError, UnavailableError
from calibwatch.settings import Settings
from calibwatch.sources import open_sources
from scenarios.programs import wait_until
from tests.support.kafka import ControllerFront, MockKafka

# The mock makes a group that loses or gains a member wait out nearly a whole session.
QUICK = {"session.timeout.ms": "3000", "heartbeat.interval.ms": "200"}


@pytest.fixture
def kafka():
    with MockKafka() as cluster:
        yield cluster


@pytest.fixture
def reader(kafka):
    with ExitStack() as sources:

        def start(brokers=kafka.brokers, topics=("events",), options=QUICK, **settings):
            settings |= {"brokers": brokers, "topics": topics, "options": options}
            (source,) = open_sources(Settings(kafka=settings), bool)
            return sources.enter_context(closing(source))

        yield start


def collect(sources, wanted, settled=lambda: True):
    """Poll until ``wanted`` different messages came; returns each by its origin and position."""
    seen = {}

    def enough():
        for source in sources:
            with suppress(UnavailableError):
                for origin, positions, messages, _ in source.poll(0.05):
                    assert positions == sorted(set(positions))
                    seen.update(zip([(origin, at) for at in positions], messages, strict=True))
        return len(seen) >= wanted and settled()

    wait_until(enough, interval=0)
    return seen


def acknowledge_until(source, is_committed):
    """A commit that the group refuses is repeated by the next poll."""

    def done():
        with suppress(UnavailableError):
            source.poll(0.05)
            source.acknowledge()
        return is_committed()

    wait_until(done)


def test_offsets_are_committed_only_on_acknowledgement(kafka, reader):
    values = [b"%d" % number for number in range(3000)]
    kafka.send("predictions", values[:2000])
    kafka.send("outcomes", [*values[2000:], None], partition=1)
    topics = ("predictions", "outcomes")
    first = reader(topics=topics)
    seen = collect([first], 3001)
    assert sorted(seen.values()) == sorted([*values, b""])
    assert seen[f"kafka/{kafka.cluster_id}/outcomes/1", 0] == b"2000"
    wait_until(lambda: first.lag() == 3001)
    first.close()
    assert kafka.committed("predictions") == 0

    second = reader(topics=topics)
    assert collect([second], 3001) == seen
    acknowledge_until(second, lambda: list(map(kafka.committed, topics)) == [2000, 1001])
    wait_until(lambda: second.lag() == 0)


def test_a_rebalance_hands_over_what_was_not_acknowledged(kafka, reader):
    for partition in range(4):
        kafka.send("events", [b"stored"], partition)
    first = reader()
    collect([first], 4)
    acknowledge_until(first, lambda: kafka.committed("events") == 4)
    for partition in range(4):
        kafka.send("events", [b"in hand"], partition)
    in_hand = collect([first], 4)

    second = reader()
    # The group may take more than one round to settle on two partitions each.
    assert collect([first, second], 4, lambda: (first.lag(), second.lag()) == (2, 2)) == in_hand
    acknowledge_until(first, lambda: kafka.committed("events") >= 6)
    assert kafka.committed("events") == 6


def test_a_topic_made_again_is_a_new_origin(kafka, reader):
    """Both clusters are read at once only because joining a group takes the mock three seconds."""
    with MockKafka() as remade, ControllerFront(kafka) as before, ControllerFront(remade) as after:
        kafka.send("events", [b"old"], 0)
        remade.send("events", [b"new"], 0)
        sources = [reader(before.brokers), reader(after.brokers)]
        (old, _), (new, _) = seen = collect(sources, 2)
        for source in sources:
            source.close()
    assert [position for _, position in seen] == [0, 0]
    assert old.split("/")[:3] == new.split("/")[:3]
    assert old.split("/")[3] != new.split("/")[3]


def test_brokers_that_are_down_are_reported(kafka, reader):
    source = reader()
    kafka.close()
    wait_until(lambda: source.lag() is None and source.fault())
    assert source.fault().startswith("Kafka: ")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sasl.passwrd": "hunter2"}, r'No such configuration property: "sasl\.passwrd"'),
        ({"security.protocol": "hunter2"}, r"Invalid value \(hidden\).*security\.protocol"),
        ({"enable.auto.commit": "true"}, "lose events"),
        ({"enable_auto_commit": "true"}, "lose events"),
    ],
)
def test_options_reach_the_client_and_errors_hide_their_values(reader, options, cause):
    with pytest.raises(CalibwatchError, match=cause) as caught:
        reader(options=options)
    assert "hunter2" not in str(caught.value)


def test_a_missing_extra_says_how_to_install_it(reader, monkeypatch):
    monkeypatch.delitem(sys.modules, "calibwatch.sources.kafka", raising=False)
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(CalibwatchError, match=r"calibwatch\[kafka\]"):
        reader()

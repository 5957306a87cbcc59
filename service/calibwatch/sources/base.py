"""What a source does: hand over messages in order, and forget them only once they are stored."""

from typing import NamedTuple, Protocol

# A poll stops taking messages from an origin once it has about this much.
POLL_BYTES = 4 << 20
POLL_MESSAGES = 10_000


class Delivery(NamedTuple):
    """Consecutive messages of one ordered origin: a Redis stream, or one partition of a Kafka topic.

    A message is JSON (one event, an array, or lines), or the text fields of one event. Positions rise
    within an origin, and a redelivered message has the position it had before. The engine ignores
    positions that it has passed, so a source must never deliver a message ahead of an earlier one that
    is not yet acknowledged.
    """

    origin: str
    positions: list[int]
    messages: list[bytes | dict[str, str]]
    feed: str
    """The name of the stream or topic."""


class Source(Protocol):
    """Used from one thread. Methods raise ``UnavailableError`` when the server does not answer."""

    name: str

    def poll(self, timeout_seconds: float) -> list[Delivery]:
        """Wait for the next messages. What was polled and not acknowledged comes again after a restart."""

    def acknowledge(self) -> None:
        """Everything polled so far is stored."""

    def lag(self) -> int | None:
        """Messages not yet acknowledged; None where the server cannot say."""

    def fault(self) -> str | None:
        """Why some of it cannot be read, as of the last ``poll`` and ``lag``. The rest may be flowing."""

    def close(self) -> None: ...

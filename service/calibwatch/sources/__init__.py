"""Brokers that events are read from. ``base`` has the contract; each source is one module."""

from collections.abc import Callable

from calibwatch.errors import CalibwatchError
from calibwatch.settings import Settings
from calibwatch.sources.base import Source


def open_sources(settings: Settings, owns: Callable[[str], bool]) -> list[Source]:
    """The sources that the settings ask for. ``owns`` says whether to read a Redis stream just now.

    They connect on their first poll, so a broker that is down does not keep a worker from starting.
    """
    sources: list[Source] = []
    store_is_redis = settings.store.get_secret_value().startswith("redis")
    stream_url = settings.stream_url or (settings.store if store_is_redis else None)
    if stream_url and settings.streams:
        from calibwatch.sources.redis_streams import RedisStreams

        sources.append(RedisStreams(stream_url.get_secret_value(), settings.streams, owns))
    if settings.kafka:
        try:
            from calibwatch.sources.kafka import KafkaTopics
        except ModuleNotFoundError:
            raise CalibwatchError("reading Kafka needs the extra: pip install 'calibwatch[kafka]'") from None
        sources.append(KafkaTopics(settings.kafka))
    return sources

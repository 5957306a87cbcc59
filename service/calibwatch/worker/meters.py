"""What a worker counts about itself."""

from collections.abc import Mapping

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

_REJECTION_KINDS = (
    "malformed",
    "name",
    "score",
    "outcome",
    "incomplete",
    "timestamp",
    "weight",
    "shape",
    "limit",
)


class Meters:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.ingested = self._counter("ingested_events", "Events stored in the log.", "source", "http")
        self._rejected = self._counter("rejected_events", "Events rejected.", "reason", *_REJECTION_KINDS)
        self.refused = self._counter("refused_requests", "Requests refused whole.", "status", "429", "503")
        self.evicted_models = Counter(
            "calibwatch_evicted_models", "Idle junk models that gave way to new ones.", registry=self.registry
        )
        self.source_errors = self._counter("source_errors", "Failures to read a source.", "source")
        self.source_lag = self.gauge("source_lag_messages", "Messages in a source not yet stored.", "source")
        self.last_checkpoint = self.gauge("last_checkpoint_timestamp_seconds", "When state was last saved.")
        self.checkpoints = self._histogram("checkpoint_seconds", "Time to save one partition.")
        self.requests = self._histogram("http_request_seconds", "Time to answer a request.", "route")

    def count_rejected(self, kinds: Mapping[str, int]) -> None:
        for kind, events in kinds.items():
            self._rejected.labels(kind).inc(events)

    def gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"calibwatch_{name}", text, labels, registry=self.registry)

    def _counter(self, name: str, text: str, label: str, *values: str) -> Counter:
        """Series start at 0, so that Prometheus sees their first rise."""
        counter = Counter(f"calibwatch_{name}", text, [label], registry=self.registry)
        for value in values:
            counter.labels(value)
        return counter

    def _histogram(self, name: str, text: str, *labels: str) -> Histogram:
        buckets = (0.001, 0.005, 0.02, 0.1, 0.5, 2, 10)
        return Histogram(f"calibwatch_{name}", text, labels, registry=self.registry, buckets=buckets)

"""The workers themselves: are they up, keeping up, and storing what they take in?"""

from dashboards.grafana import dashboard, graph, stat
from dashboards.queries import INSTALLATION, series, worker_rate

WORKER = "{{instance}}"


def p99(histogram: str, by: str) -> str:
    return f"histogram_quantile(0.99, {worker_rate(f'{histogram}_bucket', f'le, {by}')})"


UNOWNED = f"clamp_min(max({series('partitions')}) - sum({series('owned_partitions')}), 0)"

ROWS = [
    [
        stat("Workers up", "Those that Prometheus can scrape.", f"sum(up{{{INSTALLATION}}})"),
        stat("Not ready", "Workers whose /readyz fails.", f"sum(1 - {series('ready')})", bad_from=1),
        stat("Cut off from the store", "These refuse events.", f"sum(1 - {series('store_up')})", bad_from=1),
        stat("Partitions without an owner", "Their models are not judged.", UNOWNED, bad_from=1),
        stat("Problems", "`calibwatch status` says what they are.", f"sum({series('problem')})", bad_from=1),
        stat("Models", "On the worker that is nearest its max_models.", f"max({series('models')})"),
    ],
    [
        graph(
            "Events taken in a second",
            "By way in.",
            {"{{source}}": worker_rate("ingested_events_total", "source")},
        ),
        graph(
            "Events rejected a second",
            "`calibwatch dead-letters` shows the events.",
            {"{{reason}}": worker_rate("rejected_events_total", "reason")},
        ),
        graph(
            "Requests refused a second",
            "429: the backlog is full. 503: the store or an owner did not answer.",
            {"{{status}}": worker_rate("refused_requests_total", "status")},
        ),
    ],
    [
        graph("Backlog", "Stored, and not yet counted.", {WORKER: series("backlog_bytes")}, unit="bytes"),
        graph(
            "Source lag",
            "Messages in Redis streams or Kafka topics that are not stored yet.",
            {f"{{{{source}}}} {WORKER}": series("source_lag_messages")},
        ),
        graph("Partitions owned", "They should be spread evenly.", {WORKER: series("owned_partitions")}),
    ],
    [
        graph(
            "Request time, p99", "By route.", {"{{route}}": p99("http_request_seconds", "route")}, unit="s"
        ),
        graph(
            "Checkpoint time, p99", "By worker.", {WORKER: p99("checkpoint_seconds", "instance")}, unit="s"
        ),
        graph(
            "Age of the last checkpoint",
            "A restart replays the log since then.",
            {WORKER: f"time() - ({series('last_checkpoint_timestamp_seconds')} > 0)"},
            unit="s",
        ),
    ],
    [
        graph(
            "CPU cores",
            "A worker that stays near 1 is full: add another.",
            {WORKER: f"rate(process_cpu_seconds_total{{{INSTALLATION}}}[$__rate_interval])"},
        ),
        graph(
            "Memory",
            "It grows with the ids remembered, until the horizon.",
            {WORKER: f"process_resident_memory_bytes{{{INSTALLATION}}}"},
            unit="bytes",
        ),
    ],
]

DASHBOARD = dashboard("calibwatch-health", "calibwatch / Service health", ROWS)

"""librdkafka's mock cluster through its C interface, which can be told to fail as a broker does."""

import ctypes
from pathlib import Path

import pytest

from tests.support.kafka import MockKafka, confluent_kafka

FETCH, JOIN_GROUP, HEARTBEAT = 1, 11, 12


def _library():
    found = list(Path(confluent_kafka.__file__).parents[1].glob("confluent_kafka*libs/librdkafka*"))
    if not found:
        pytest.skip("needs the librdkafka that comes in confluent-kafka's Linux wheel")
    library = ctypes.CDLL(found[0])
    library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    return library


class FaultyKafka(MockKafka):
    def __init__(self):
        self._library = _library()
        self._handle = ctypes.c_void_p(
            self._library.rd_kafka_new(0, None, ctypes.create_string_buffer(512), 512)
        )
        self._cluster = ctypes.c_void_p(self._library.rd_kafka_mock_cluster_new(self._handle, 1))
        self.brokers = self._call("cluster_bootstraps").decode()
        self._call("group_initial_rebalance_delay_ms", 0)
        self._producer = confluent_kafka.Producer({"bootstrap.servers": self.brokers, "log_level": 0})

    def _call(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)

    def set_topic_error(self, topic, code):
        self._call("topic_set_error", topic.encode(), code)

    def fail(self, request, code, times=10_000):
        self._call(
            "push_request_errors_array",
            request,
            ctypes.c_size_t(times),
            (ctypes.c_int * times)(*[code] * times),
        )

    def mend(self, request):
        self._call("clear_request_errors", request)

    def close(self):
        super().close()
        self._call("cluster_destroy")
        self._library.rd_kafka_destroy(self._handle)

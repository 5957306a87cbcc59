"""librdkafka's mock cluster: the real wire protocol on loopback, so other processes can connect to it."""

import socket
import struct

import pytest

from scenarios.proxy import Proxy, Relay

confluent_kafka = pytest.importorskip("confluent_kafka", reason="needs the kafka extra")


class MockKafka:
    """A context manager. Topics appear on first use with 4 partitions, each keeping its last 5 MiB."""

    def __init__(self, brokers=1):
        self._producer = confluent_kafka.Producer({"test.mock.num.brokers": brokers, "log_level": 0})
        cluster = self._producer.list_topics(timeout=30)
        self.cluster_id = cluster.cluster_id
        self.ports = [broker.port for broker in cluster.brokers.values()]
        self.brokers = ",".join(f"127.0.0.1:{port}" for port in self.ports)

    def create(self, topic):
        self._producer.list_topics(topic, timeout=30)

    def send(self, topic, values, partition=-1):
        """To one partition, or spread over them."""
        for value in values:
            self._producer.produce(topic, value, partition=partition)
        assert self._producer.flush(30) == 0

    def committed(self, topic, group="calibwatch"):
        """How many of the topic's messages the group has committed."""
        consumer = confluent_kafka.Consumer({"bootstrap.servers": self.brokers, "group.id": group})
        try:
            partitions = [confluent_kafka.TopicPartition(topic, number) for number in range(4)]
            return sum(max(each.offset, 0) for each in consumer.committed(partitions, timeout=30))
        finally:
            consumer.close()

    def close(self):
        self._producer = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class ControllerFront(Proxy):
    """Shows a one-broker mock as a cluster with a controller, which the mock lacks.

    Every front gives the same cluster id, so a second mock stands for topics made again.
    """

    def __init__(self, mock):
        super().__init__(mock.ports[0], _Rewriter)
        self.cluster_id = mock.cluster_id.encode()
        self.brokers = f"127.0.0.1:{self.port}"


class _Rewriter(Relay):
    def read_reply(self, upstream):
        size, name = upstream.recv(4, socket.MSG_WAITALL), self.server.cluster_id
        reply = upstream.recv(int.from_bytes(size), socket.MSG_WAITALL)
        reply = reply.replace(name + struct.pack(">i", 0), b"c" * len(name) + struct.pack(">i", 1))
        behind, front = (struct.pack(">i", port) for port in (self.server.target_port, self.server.port))
        return size + reply.replace(b"127.0.0.1" + behind, b"127.0.0.1" + front)

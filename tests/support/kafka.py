"""librdkafka's mock cluster: the real wire protocol on loopback, so other processes can connect to it."""

import select
import socket
import socketserver
import struct
import threading
from contextlib import suppress

import pytest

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


class ControllerFront(socketserver.ThreadingTCPServer):
    """A proxy that shows a one-broker mock as a cluster with a controller, which the mock lacks.

    It keeps its cluster id when ``mock`` is replaced, so a second mock stands for topics made again.
    """

    daemon_threads = True

    def __init__(self, mock):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.mock = mock
        self.brokers = f"127.0.0.1:{self.server_address[1]}"

    def rewrite(self, reply):
        name = self.mock.cluster_id.encode()
        reply = reply.replace(name + struct.pack(">i", 0), b"c" * len(name) + struct.pack(">i", 1))
        behind, front = (struct.pack(">i", port) for port in (self.mock.ports[0], self.server_address[1]))
        return reply.replace(b"127.0.0.1" + behind, b"127.0.0.1" + front)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.mock.ports[0])) as upstream,
        ):
            while True:
                if select.select([self.request, upstream], [], [])[0][0] is self.request:
                    if not (data := self.request.recv(1 << 20)):
                        return
                    upstream.sendall(data)
                elif size := upstream.recv(4, socket.MSG_WAITALL):
                    reply = upstream.recv(int.from_bytes(size), socket.MSG_WAITALL)
                    self.request.sendall(size + self.server.rewrite(reply))
                else:
                    return

"""A TCP proxy between two loopback ports, for tests that change or lose what a server answers."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Proxy(socketserver.ThreadingTCPServer):
    """A context manager. ``relay`` is a subclass of ``Relay``."""

    daemon_threads = True

    def __init__(self, target_port, relay):
        super().__init__(("127.0.0.1", 0), relay)
        self.port, self.target_port = self.server_address[1], target_port

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Relay(socketserver.BaseRequestHandler):
    """One connection. It ends when either method returns no bytes."""

    def read_request(self, client):
        return client.recv(1 << 20)

    def read_reply(self, upstream):
        return upstream.recv(1 << 20)

    def handle(self):
        client = self.request
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target_port)) as upstream:
            for side in (client, upstream):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                is_request = select.select([client, upstream], [], [])[0][0] is client
                if not (data := self.read_request(client) if is_request else self.read_reply(upstream)):
                    return
                (upstream if is_request else client).sendall(data)

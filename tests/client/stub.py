"""A stand-in for the service that can be told to misbehave, which the real one cannot."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

IDENTITY = {"version": 0, "method": "identity", "params": {}}


class Post(NamedTuple):
    key: str
    body: dict
    at: float


class Stub(ThreadingHTTPServer):
    """``answer(body)`` may return (status, headers, content) to refuse a batch, or "lose" to hang up."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calibrator = IDENTITY
        self.answer = lambda body: None
        self.posts, self.gets, self.stored = [], [], {}
        self.awake = threading.Event()
        self.awake.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients that hang up are part of the tests."""

    def events(self):
        return [event for body in list(self.stored.values()) for event in rows_of(body)]

    def ids(self):
        return [event["id"] for event in self.events()]


def rows_of(body):
    columns = {name: column for name, column in body.items() if name != "segments"}
    columns |= {f"segments.{name}": column for name, column in body.get("segments", {}).items()}
    for row in range(len(body["timestamp"])):
        cells = {
            name: column[row] if isinstance(column, list) else column for name, column in columns.items()
        }
        yield {name: cell for name, cell in cells.items() if cell is not None}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.awake.wait()
        calibrator = self.server.calibrator
        etag = f'"{calibrator.get("version")}"'
        status = 304 if self.headers["If-None-Match"] == etag else 200
        self.server.gets.append((self.path, status, self.headers["Authorization"]))
        self._reply(status, {"ETag": etag}, calibrator)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers["Idempotency-Key"]
        self.server.posts.append(Post(key, body, time.monotonic()))
        self.server.awake.wait()
        answer = self.server.answer(body)
        if answer in (None, "lose"):
            self.server.stored[key] = body
        if answer != "lose":
            self._reply(*(answer or (202, {}, {"accepted": len(body["timestamp"]), "rejected": []})))

    def _reply(self, status, headers, content):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if status != 304:
            self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass

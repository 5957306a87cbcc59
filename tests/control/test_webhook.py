"""A real service, and a receiver on loopback."""

import base64
import hashlib
import hmac
import json
import math
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from calibwatch.audit.log import DAILY_SHARE
from scenarios.engine import traffic
from scenarios.programs import wait_until

KEY = b"0123456789abcdef0123"
PLATT = {"method": "platt", "params": {"a": 1, "b": 0.1}}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["content-length"])), self.server.status
        self.server.heard.append((status, self.headers, body))
        if status is None:
            self.server.closing.wait()
            return
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.heard, server.status, server.closing = [], 200, threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def taken(receiver):
    return [
        each for status, _, body in receiver.heard if status == 200 for each in json.loads(body)["entries"]
    ]


def test_everything_is_announced_through_refusals_a_hang_and_a_kill(service, receiver):
    url, secret = f"http://127.0.0.1:{receiver.server_port}/hunter2", base64.b64encode(KEY).decode()
    live = service(
        f'[webhook]\nurl = "{url}"\nsecret = "whsec_{secret}"\n[models.careful]\nrefit = "approve"',
        min_time_between_versions=0,
    )
    receiver.status = 500
    live.http.put("/v1/models/<!channel>/calibrator", json=PLATT | {"reason": "a\n<http://x|y> & b"})
    wait_until(lambda: len(receiver.heard) >= 2)
    assert len({(headers["webhook-id"], body) for _, headers, body in receiver.heard}) == 1
    assert [each["kind"] for each in live.get("/v1/models")["problems"]] == ["webhook_failing"]
    message = json.loads(receiver.heard[0][2])
    assert (
        message["text"] == "&lt;!channel&gt;: version 1 registered by anonymous: a &lt;http://x|y&gt; &amp; b"
    )
    assert message["entries"][0]["reason"] == "a\n<http://x|y> & b"

    receiver.status = None
    wait_until(lambda: receiver.heard[-1][0] is None)
    scores, outcomes = traffic(0, 3000, shift=1)
    live.send_columns(model="careful", score=scores, outcome=outcomes)
    for part in range(120):
        scores, outcomes = traffic(part, 250, shift=2 * math.sin(part / 3))
        live.send_columns(model="wild", score=scores, outcome=outcomes)
    wait_until(lambda: live.get("/v1/models/careful")["awaiting_approval"])
    live.http.post("/v1/models/wild/pin").raise_for_status()
    last = live.get("/v1/models/wild")["calibrator_version"]
    assert last > DAILY_SHARE + 5
    live.stop(signal.SIGKILL)

    receiver.status = 200
    live.start()
    due = [
        each
        for each in live.get("/v1/audit")["entries"]
        if each["kind"] in ("version", "proposal", "incident")
    ]
    wait_until(
        lambda: sum(each["count"] for each in {e["id"]: e for e in taken(receiver)}.values()) >= len(due)
    )
    assert {each["id"] for each in due if each["model"] != "wild"} <= {each["id"] for each in taken(receiver)}
    versions = [
        each["version"] for each in taken(receiver) if (each["model"], each["kind"]) == ("wild", "version")
    ]
    assert len(versions) < last == max(versions)
    for _, headers, body in receiver.heard:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        expected = base64.b64encode(hmac.new(KEY, signed, hashlib.sha256).digest()).decode()
        assert headers["webhook-signature"] == f"v1,{expected}"
    assert "hunter2" not in live.log.read_text()

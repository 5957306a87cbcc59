"""Real Redis servers on loopback: one alone, a cluster, and a proxy that can lose a reply.

All three are context managers, and have a ``url`` for the ``store`` and ``stream_url`` settings.
"""

import signal
import subprocess
from contextlib import ExitStack, suppress
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from scenarios.programs import free_port, require, wait_until
from scenarios.proxy import Proxy, Relay


class RedisServer:
    """``config`` overrides redis.conf settings, with _ for -. By default writes outlive the process."""

    def __init__(self, folder, *, password=None, tls=False, **config):
        self.port = free_port()
        self.folder = folder / f"redis-{self.port}"
        self.folder.mkdir(parents=True)
        self.config = {"port": self.port, "bind": "127.0.0.1", "save": "", "logfile": "redis.log"}
        self.config |= {"appendonly": "yes", "appendfsync": "no", "repl_diskless_sync_delay": 0} | config
        credentials = ":" + quote(password, safe="") + "@" if password else ""
        self.url = f"redis://{credentials}127.0.0.1:{self.port}"
        if password:
            self.config |= {"requirepass": password, "masterauth": password}
        if tls:
            self._use_tls()
        self.client = redis.Redis.from_url(self.url, protocol=2, retry=Retry(NoBackoff(), 0))
        self.process = None

    def _use_tls(self):
        certificate, key = self.folder / "cert.pem", self.folder / "key.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test"
        files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
        subprocess.run([require("openssl"), *request.split(), *files], check=True, capture_output=True)
        self.config |= {"port": 0, "tls_port": self.port, "tls_auth_clients": "no"}
        self.config |= {"tls_cert_file": certificate, "tls_key_file": key}
        self.url = f"{self.url.replace('redis', 'rediss', 1)}?ssl_ca_certs={quote(str(certificate))}"

    def start(self):
        flags = [
            part for name, value in self.config.items() for part in (f"--{name.replace('_', '-')}", value)
        ]
        self.process = subprocess.Popen([require("redis-server"), *map(str, flags)], cwd=self.folder)
        wait_until(self._answers, interval=0.01)
        return self

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "redis.log").read_text()
        with suppress(redis.ConnectionError):
            return self.client.ping()
        return False

    def kill(self):
        self.client.connection_pool.disconnect()
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    @property
    def running(self):
        return self.process.poll() is None

    def follow(self, primary):
        self.client.replicaof("127.0.0.1", primary.port)
        wait_until(self.is_synced_replica)

    def is_primary(self):
        return self.client.info("replication")["role"] == "master"

    def is_synced_replica(self):
        return self.client.info("replication").get("master_link_status") == "up"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class RedisCluster:
    """Three primaries, each with a replica unless ``replicas`` is false."""

    def __init__(self, folder, *, replicas=True, **config):
        config = {"cluster_enabled": "yes", "cluster_node_timeout": 15_000} | config
        config = {"cluster_replica_validity_factor": 0, "repl_ping_replica_period": 1} | config
        self.servers = [
            RedisServer(folder, cluster_port=free_port(), **config) for _ in range(6 if replicas else 3)
        ]
        self.url = self.servers[0].url
        self._running = ExitStack()

    def start(self):
        with ExitStack() as running:
            for server in self.servers:
                running.enter_context(server)
            self._join()
            self._running = running.pop_all()
        return self

    def _join(self):
        primaries, replicas = self.servers[:3], self.servers[3:]
        for number, server in enumerate(self.servers):
            _cluster(server, "SET-CONFIG-EPOCH", number + 1)
        for number, server in enumerate(primaries):
            _cluster(server, "ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
        for number, server in enumerate(self.servers):
            for other in self.servers[:number]:
                _cluster(server, "MEET", "127.0.0.1", other.port, other.config["cluster_port"])
        for replica, primary in zip(replicas, primaries, strict=False):
            name = _cluster(primary, "MYID")
            wait_until(lambda replica=replica, name=name: name in _cluster(replica, "NODES"))
            _cluster(replica, "REPLICATE", name)
        self.wait_until_healthy()

    def wait_until_healthy(self):
        """Until every running node serves, every running replica is in step, and all know their roles."""

        def healthy():
            running = [server for server in self.servers if server.running]
            return all(
                b"cluster_state:ok" in _cluster(server, "INFO")
                and (server.is_primary() or server.is_synced_replica())
                and sum(len(slots) - 2 for slots in _cluster(server, "SLOTS")) == len(running)
                for server in running
            )

        wait_until(healthy)

    def primaries(self):
        return [server for server in self.servers if server.running and server.is_primary()]

    def primary_of(self, key):
        slot = key_slot(key.encode())
        ranges = _cluster(self.primaries()[0], "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(server for server in self.servers if server.port == port)

    def fail_over(self, primary=None):
        """Kill a primary and wait until the cluster has promoted its replica. Returns the dead server."""
        primary = primary or self.primaries()[0]
        primary.kill()
        self._set_node_timeout(1500)
        wait_until(lambda: len(self.primaries()) == 3)
        self._set_node_timeout(primary.config["cluster_node_timeout"])
        self.wait_until_healthy()
        return primary

    def _set_node_timeout(self, milliseconds):
        """Short only while a failover is awaited, so that a slow machine causes no other."""
        for server in self.servers:
            if server.running:
                server.client.config_set("cluster-node-timeout", milliseconds)

    def close(self):
        self._running.close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()


def _cluster(server, *arguments):
    return server.client.execute_command("CLUSTER", *arguments)


class ReplyDropper(Proxy):
    """A proxy to a plain RedisServer. The server runs a marked request, but its caller never hears."""

    def __init__(self, server):
        super().__init__(server.port, _Dropper)
        self.url = server.url.replace(f":{server.port}", f":{self.port}")
        self.markers = []
        self.dropped = 0

    def drop_reply_to(self, marker):
        """Cut the connection in place of the reply to the next request that holds these bytes."""
        self.markers.append(marker)

    def take_marker(self, request):
        for marker in self.markers:
            if marker in request:
                self.markers.remove(marker)
                return True
        return False


class _Dropper(Relay):
    doomed = False

    def read_request(self, client):
        request = super().read_request(client)
        self.doomed = self.doomed or self.server.take_marker(request)
        return request

    def read_reply(self, upstream):
        reply = super().read_reply(upstream)
        self.server.dropped += self.doomed
        return b"" if self.doomed else reply

"""An S3 server on loopback, and a gateway before it that counts requests and adds faults.

The server is moto's, or the program that `TEST_S3_SERVER` names: MinIO's `minio`.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import nullcontext, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

KEY, SECRET = "dummy-key-id", "dummy-secret-key"


def environment(endpoint):
    """With it, no client reads a profile or asks a metadata address."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __init__(self):
        import boto3
        from botocore.config import Config

        self.port, self._data = free_port(), tempfile.TemporaryDirectory()
        self.is_moto = not (program := os.environ.get("TEST_S3_SERVER"))
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        if program:
            command = [program, "server", "--address", f"127.0.0.1:{self.port}", self._data.name]
        settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": self._data.name}
        settings |= dict.fromkeys(["MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"], "off")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(command, env=os.environ | settings, **quiet)
        #: Another client than ours, which goes past the gateway.
        self.client = boto3.Session(KEY, SECRET, region_name="us-east-1").client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            config=Config(retries={"total_max_attempts": 1}),
        )
        deadline = time.monotonic() + 120
        while not self._answers():
            assert self._process.poll() is None and time.monotonic() < deadline, command
            time.sleep(0.1)

    def _answers(self):
        with suppress(Exception):
            return self.client.list_buckets()

    def new_bucket(self):
        self.client.create_bucket(Bucket=(name := f"b{uuid.uuid4().hex[:10]}"))
        return name

    def __enter__(self):
        return self

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __exit__(self, *_):
        self.kill()
        self._data.cleanup()


class Request(NamedTuple):
    method: str
    path: str
    body: bytes


class Gateway:
    """`fault(request)` may return "refuse", or "no answer" for one that the server does get."""

    def __init__(self, server):
        self.server, self.port = server, 0
        self.fault = lambda _: None
        #: The method, the path and the size of the answer, of each request that was passed on.
        self.seen = []
        self.connections = set()
        # moto checks a condition and then writes, with no lock between.
        self.turns = threading.Lock() if server.is_moto else nullcontext()
        self._listener = None
        self.start()
        self.environment = environment(f"http://127.0.0.1:{self.port}")

    def start(self):
        if self._listener is None:
            self._listener = listener = _Listener(("127.0.0.1", self.port), _Relay)
            listener.gateway, self.port = self, listener.server_port
            threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        """Connections are cut, and new ones refused."""
        if listener := self._listener:
            self._listener = None
            listener.shutdown()
            listener.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False

    def handle_error(self, *_):
        """Clients are killed, and connections cut, on purpose."""


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        gateway = self.server.gateway
        gateway.connections.add(self.connection)
        try:
            if gateway._listener is self.server:
                super().handle()
        finally:
            gateway.connections.discard(self.connection)

    def relay(self):
        gateway, size = self.server.gateway, int(self.headers.get("Content-Length", 0))
        request = Request(self.command, unquote(self.path), self.rfile.read(size))
        fault = "no answer" if len(request.body) < size else gateway.fault(request)
        if fault == "refuse":
            return self._answer(503, [], b"<Error><Code>ServiceUnavailable</Code></Error>")
        if gateway.server.is_moto and f"={KEY}/" not in self.headers["Authorization"]:
            return self._answer(403, [], b"<Error><Code>InvalidAccessKeyId</Code></Error>")
        if len(request.body) == size:
            connection = HTTPConnection("127.0.0.1", gateway.server.port, timeout=120)
            with gateway.turns:
                connection.request(self.command, self.path, request.body, dict(self.headers))
                answer = connection.getresponse()
                data = answer.read()
            connection.close()
            gateway.seen.append((self.command, request.path, len(data)))
        if fault == "no answer":
            self.close_connection = True
            return None
        return self._answer(answer.status, answer.getheaders(), data)

    def _answer(self, status, headers, data):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "connection", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def log_message(self, *_):
        pass

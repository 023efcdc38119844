"""A real MLflow server on loopback, a proxy that adds faults, and each service's own reader."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


class MlflowServer:
    def __init__(self, directory):
        self.dir = Path(directory)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.uri = f"http://127.0.0.1:{self.port}"
        self._process = None

    def start(self):
        if self._process:
            return self.signal(signal.SIGCONT)
        command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1"]
        command += ["--port", str(self.port), "--workers", "1"]
        command += ["--backend-store-uri", f"sqlite:///{self.dir}/server.db"]
        quiet = {
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
        }
        with (self.dir / "server.log").open("ab") as log:
            self._process = subprocess.Popen(
                command,
                cwd=self.dir,
                env=os.environ | quiet,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        until(self._listens)
        self.client().search_experiments()

    def _listens(self):
        assert self._process.poll() is None, (self.dir / "server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def signal(self, number):
        os.killpg(self._process.pid, number)

    def stop(self):
        if self._process:
            self.signal(signal.SIGKILL)
            self._process.wait()
            self._process = None

    def client(self):
        from mlflow import MlflowClient

        return MlflowClient(self.uri)


class Proxy(ThreadingHTTPServer):
    """Passes requests on to a server, unless `fault(path, body)` gives a status and headers."""

    def __init__(self, server, fault):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.uri = f"http://127.0.0.1:{self.server_port}"
        self.target, self.fault = server.port, fault
        #: The time, the path and the status of each request.
        self.seen = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        proxy, arrived = self.server, time.monotonic()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault := proxy.fault(self.path, body):
            status, headers, data = (*fault, b"a fault of the proxy")[:3]
        else:
            connection = HTTPConnection("127.0.0.1", proxy.target, timeout=120)
            connection.request(self.command, self.path, body, dict(self.headers))
            answer = connection.getresponse()
            status, headers, data = answer.status, {}, answer.read()
            connection.close()
        proxy.seen.append((arrived, self.path, status))
        self.send_response(status)
        for header in {**headers, "Content-Length": len(data)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = relay

    def log_message(self, *_):
        pass


def mlflow_runs(client, experiment):
    found = client.get_experiment_by_name(experiment)
    return client.search_runs([found.experiment_id]) if found else []


def mlflow_points(client, run):
    """`{key: [(step, value), ...]}`, in the order of the steps."""
    run_id = run.info.run_id
    return {
        key: sorted((m.step, m.value) for m in client.get_metric_history(run_id, key))
        for key in client.get_run(run_id).data.metrics
    }


def wandb_runs(root="."):
    """For each run id, the records of its offline files by type, oldest first."""
    found = {}
    for path in sorted(Path(root).rglob("*.wandb"), key=lambda path: path.stat().st_mtime_ns):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", path]
        lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
        run = found.setdefault(path.stem.removeprefix("run-"), {"files_dir": path.parent / "files"})
        for record in map(json.loads, lines):
            run.setdefault(record["type"], []).append(record.get(record["type"]))
    return found


def wandb_points(run, key, axis):
    rows = (row["item"] for row in run.get("history", ()))
    return [(row[axis], row[key]) for row in rows if key in row]


def senders(directory):
    """The live sender processes of the outboxes under a directory. It misses warm ones."""
    import psutil

    wanted = str(Path(directory).absolute())
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if "composable_logs.services" in (line := process.info["cmdline"] or ())
        and any(word.startswith(wanted + os.sep) for word in line)
    ]

"""The MLflow child: its cost to the training thread, and how fast it delivers."""

import os
import socket
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import composable_logs as cl
from composable_logs.services.outbox import Outbox
from tests.services.servers import MlflowServer, until

ROUNDS = 5
PAYLOAD = {f"metric_{i}": i / 7 for i in range(10)}
LOOP_RECORDS, SENT_RECORDS, PLAIN_RECORDS = 100_000, 3000, 200


def _manager(root: Path, child: cl.Backend) -> cl.LoggerManager:
    return cl.LoggerManager({child.kind: child}, root_dir=root, train_interval=1)


def _warm_up(log: cl.LoggerManager, child: cl.Backend) -> None:
    """Until the sender has imported its client and had its first answer, or its first error."""
    log.log_train_data(PAYLOAD, 0)
    log.flush()
    if isinstance(child, cl.MlflowLogger):
        outbox = Outbox(child.log_dir)
        until(lambda: outbox.trouble() or outbox.progress(outbox.order()).sent.records)


def _train(log: cl.LoggerManager, records: int) -> None:
    for step in range(1, records + 1):
        log.log_train_data(PAYLOAD, step)
    log.flush()


def loop_cost(root: Path, child: cl.Backend) -> float:
    """Microseconds a record, by the clock, while the sender and the server are at work."""
    with warnings.catch_warnings(action="ignore"), _manager(root, child) as log:
        _warm_up(log, child)
        began = time.perf_counter()
        _train(log, LOOP_RECORDS)
        return (time.perf_counter() - began) / LOOP_RECORDS * 1e6


def delivery_rate(root: Path, uri: str, *, warm: bool) -> float:
    """Points a second, from the first call until `close` has seen the last one arrive."""
    child = cl.MlflowLogger(tracking_uri=uri, close_timeout=600)
    with _manager(root, child) as log:
        if warm:
            _warm_up(log, child)
        began = time.perf_counter()
        _train(log, SENT_RECORDS)
    seconds = time.perf_counter() - began
    if left := Outbox(child.log_dir).left():
        raise RuntimeError(f"MLflow still lacks {left}")
    return SENT_RECORDS * len(PAYLOAD) / seconds


def plain_rate(uri: str) -> float:
    import mlflow

    mlflow.set_tracking_uri(uri)
    with mlflow.start_run():
        began = time.perf_counter()
        for step in range(PLAIN_RECORDS):
            mlflow.log_metrics(PAYLOAD, step)
        return PLAIN_RECORDS * len(PAYLOAD) / (time.perf_counter() - began)


def _table(title: str, unit: str, cases: dict[str, tuple[Callable[[], float], str]]) -> None:
    """Each case's median and range over interleaved rounds, as a ratio to the first case's."""
    rounds = [[measure() for measure, _ in cases.values()] for _ in range(ROUNDS)]
    columns = list(zip(*rounds, strict=True))
    print(f"| {title} | {unit} | range | ratio | aim |\n|---|--:|--:|--:|---|")
    for (name, (_, aim)), values in zip(cases.items(), columns, strict=True):
        middle = statistics.median(values)
        ratio = middle / statistics.median(columns[0])
        met = {"": True, "at most 2": ratio <= 2, "at least 10": ratio >= 10}[aim]
        spread = f"{min(values):,.1f} to {max(values):,.1f}"
        print(
            f"| {name} | {middle:,.1f} | {spread} | {ratio:.2f} | {aim}{': missed' * (not met)} |"
        )
    print()


def main() -> None:
    os.environ.update(
        MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true"
    )
    with TemporaryDirectory() as scratch, closing(socket.socket()) as nobody:
        root, server = Path(scratch, "logs"), MlflowServer(scratch)
        nobody.bind(("127.0.0.1", 0))  # taken and not listening, like a server that is down
        up, down = server.uri, f"http://127.0.0.1:{nobody.getsockname()[1]}"

        def with_mlflow(uri: str) -> Callable[[], float]:
            return lambda: loop_cost(root, cl.MlflowLogger(tracking_uri=uri, close_timeout=0))

        costs = {
            "`csv`": (lambda: loop_cost(root, cl.CsvLogger()), ""),
            "`mlflow`, server up": (with_mlflow(up), "at most 2"),
            "`mlflow`, server down": (with_mlflow(down), "at most 2"),
        }
        rates = {
            "`mlflow.log_metrics`, a call a record": (lambda: plain_rate(up), ""),
            "`mlflow`, sender running": (lambda: delivery_rate(root, up, warm=True), "at least 10"),
            "`mlflow`, with the sender's start": (lambda: delivery_rate(root, up, warm=False), ""),
        }
        try:
            server.start()
            _table("Training thread, ten scalars a record", "µs a record", costs)
            _table("Delivery to a local server on SQLite", "points a second", rates)
        finally:
            server.stop()


if __name__ == "__main__":
    main()

"""A bucket as the root: the training thread's time, and the requests that an hour makes."""

import os
import tempfile
import time
import warnings
from collections import Counter
from functools import partial
from unittest import mock

from benchmarks.common import interleaved, ours, payloads, ratio, spread, table, verdict
from tests import s3

BACKENDS = "csv,tensorboard"
#: Each loop runs for so long, which takes in two rounds of uploads.
SECONDS = 12
COUNTED_SECONDS = 250


def loop(log, pause):
    """The seconds in our calls for each record, with a checkpoint of 1 MB every second."""
    clock, records, spent, step, epoch = time.perf_counter, payloads(100), 0.0, 0, 0
    weights, end = os.urandom(1 << 20), clock() + SECONDS
    while clock() < end:
        epoch, epoch_end = epoch + 1, clock() + 1
        while (began := clock()) < epoch_end:
            for record in records[: 1 if pause else None]:
                log.log_train_data(record, step := step + 1)
            spent += clock() - began
            time.sleep(pause)
        (log.run_dir / f"{epoch - 2}.bin").unlink(missing_ok=True)
        (path := log.run_dir / f"{epoch}.bin").write_bytes(weights)
        began = clock()
        log.save_data(epoch, step, 0, lambda *_, path=path: path)
        spent += clock() - began
    return spent / step


def timed(place, pause, directory):
    """Each has a server of its own beside it, in another process."""
    with s3.Server() as server, warnings.catch_warnings(action="ignore"):
        root = directory if place == "local" else f"s3://{server.new_bucket()}"
        settings = f"logging.cache_dir='{directory}'", f"logging.upload_secs={60 * (place == 'up')}"
        with (
            mock.patch.dict(os.environ, s3.environment(f"http://127.0.0.1:{server.port}")),
            ours(root, BACKENDS, *settings) as log,
        ):
            if place == "down":
                server.kill()
            return loop(log, pause)


def requests_per_hour():
    with (
        s3.Server() as server,
        s3.Gateway(server) as gateway,
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, gateway.environment),
        ours(f"s3://{server.new_bucket()}", BACKENDS, f"logging.cache_dir='{cache}'") as log,
    ):
        for step, record in enumerate(payloads(10 * (COUNTED_SECONDS + 10))):
            if step == 100:
                gateway.seen.clear()
                began = time.monotonic()
            log.log_train_data(record, step)
            time.sleep(0.1)
        hours = (time.monotonic() - began) / 3600
        names = {"GET": "LIST", "POST": "DELETE"}
        kinds = Counter(names[verb] if "?" in path else verb for verb, path, _ in gateway.seen)
    table(["Request", "An hour"], [(kind, f"{count / hours:.0f}") for kind, count in kinds.items()])


def main():
    rows = []
    for name, pause in (("as fast as it can", 0), ("with 1 ms between records", 0.001)):
        places = {place: partial(timed, place, pause) for place in ("local", "up", "down")}
        times = interleaved(places, rounds=9)
        worst = max(ratio(times[place], times["local"]) for place in ("up", "down"))
        cells = (spread(seconds, 1e6) for seconds in times.values())
        rows.append([name, *cells, f"{worst:.2f}", verdict(worst, 1.2, at_most=True)])
    head = ["The loop, µs a record", "Local root", "Server up", "Server down", "Worst ratio", ""]
    table(head, rows)
    requests_per_hour()

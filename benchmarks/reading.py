"""`load_run` of 100,000 points, against TensorBoard's `EventAccumulator` on our event file."""

import tempfile
import time

from benchmarks import peers
from benchmarks.common import interleaved, ours, payloads, ratio, spread, table, verdict
from composable_logs import load_run


def main():
    def timed(read):
        def contender(_directory):
            began = time.perf_counter()
            points = read()
            seconds = time.perf_counter() - began
            assert points == 100_000
            return seconds

        return contender

    with tempfile.TemporaryDirectory() as root:
        with ours(root, "csv,tensorboard,jsonl") as log:
            for step, payload in enumerate(payloads(10_000)):
                log.log_train_data(payload, step)
        readers = {
            source: timed(lambda source=source: len(load_run(log.run_dir, source).metrics))
            for source in ("csv", "tensorboard", "jsonl")
        }
        readers = {
            "the journal (default)": timed(lambda: len(load_run(log.run_dir).metrics))
        } | readers
        readers["EventAccumulator"] = timed(lambda: peers.event_points(log.run_dir / "tensorboard"))
        times = interleaved(readers, rounds=9)
    rows, targets = [], {"the journal (default)": (150, 400)}
    for name, seconds in times.items():
        found, target = ratio(times["EventAccumulator"], seconds), targets.get(name)
        judged = (*target, verdict(found, *target)) if target else ("", "", "")
        rows.append((name, spread(seconds, 1e3), f"{found:.1f}", *judged))
    table(["Source", "ms", "Times as fast", "Must reach", "Goal", ""], rows)

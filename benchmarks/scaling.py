"""Ten times the records, with a checkpoint every 10,000: time to write, resume and load."""

import json
import subprocess
import sys
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks.common import interleaved, ours, payloads, ratio, table, verdict
from composable_logs import load_run

BACKENDS = ("csv", "tensorboard", "jsonl", "file", "pandas")
SMALL, LARGE, ROUNDS = 100_000, 1_000_000, 3


def megabytes(field):
    """Resident memory now (`VmRSS`) or at its peak (`VmHWM`), from Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(backend, count, root):
    """In a process of its own, for a clean reading of memory."""
    import pandas  # noqa: F401  # so that no timing includes it

    work, log = payloads(1000), ours(root, backend, "logging.resume=true")
    start, began = megabytes("VmRSS"), time.perf_counter()
    for step, payload in enumerate(islice(cycle(work), count + 500), 1):
        log.log_train_data(payload, step)
        if step % 10_000 == 0:
            log.save_data(step // 10_000, step, 0)
    log.close("interrupted")
    result = {"write": time.perf_counter() - began, "memory": megabytes("VmHWM") - start}

    began = time.perf_counter()
    with ours(root, backend, "logging.resume=true") as log:
        log.log_train_data(work[0], log.restore_data()[1] + 1)  # which rewinds 500 records
        log.flush()
        result["resume"] = time.perf_counter() - began

    began = time.perf_counter()
    assert len(load_run(log.run_dir).metrics) == 10 * (count + 1)
    return result | {"load": time.perf_counter() - began}


def in_process(backend, count, root):
    command = [sys.executable, "-m", "benchmarks.scaling", backend, str(count), root]
    return json.loads(subprocess.check_output(command))


def main():
    sizes = {(b, n): partial(in_process, b, n) for b in BACKENDS for n in (SMALL, LARGE)}
    results, rows = interleaved(sizes, ROUNDS), []
    for backend in BACKENDS:
        small, large = results[backend, SMALL], results[backend, LARGE]
        row, worst = [backend], 0
        for phase in ("write", "resume", "load"):
            few, many = ([result[phase] for result in found] for found in (small, large))
            row.append(f"{sorted(many)[ROUNDS // 2]:.1f} s, {ratio(many, few):.1f} times")
            worst = max(worst, ratio(many, few))
        memory = [max(result["memory"] for result in found) for found in (small, large)]
        flat = "holds its rows" if backend == "pandas" else verdict(memory[1], 50, at_most=True)
        rows.append(
            [*row, verdict(worst, 12, 10, at_most=True), "{:.0f}, {:.0f}".format(*memory), flat]
        )
    header = ["A million records", "Write", "Resume", "Load", "At most 12 times, goal 10"]
    table([*header, "MB above the start: small, large", "Under 50 MB"], rows)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), sys.argv[3])))

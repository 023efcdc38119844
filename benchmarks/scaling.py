"""Ten times the work, in each backend: the time and the memory to write, load and resume."""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import shapes
from benchmarks.common import interleaved, ours, payloads, ratio, table
from composable_logs import load_run

BACKENDS = ("csv", "tensorboard", "jsonl", "file", "pandas")
#: For each shape: its title, the smaller amount of work, and the backends that can hold it.
SHAPES = {
    shapes.ten_metrics: ("records of ten metrics", 100_000, BACKENDS),
    shapes.wide: ("records of 5,000 metrics", 30, BACKENDS),
    shapes.new_names: ("records, with a new name in every 50th", 3000, BACKENDS),
    shapes.changing_names: ("records, each with other names", 2000, BACKENDS),
    shapes.checkpoints: ("checkpoints", 200, BACKENDS),
    shapes.attempts: ("attempts", 20, BACKENDS),
    shapes.images: ("checkpoints, each with an image", 30, ("tensorboard", "jsonl")),
}


def megabytes(field):
    """Resident memory now (`VmRSS`) or at its peak (`VmHWM`), from Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def timed(backend, action):
    """Seconds, peak megabytes above the start, and the result. A tiny run does the imports."""
    with tempfile.TemporaryDirectory() as root:
        run = write(shapes.attempts, 2, backend, root)[0]
        load(run, backend)
    start, began = megabytes("VmRSS"), time.perf_counter()
    result = action()
    return time.perf_counter() - began, megabytes("VmHWM") - start, result


def in_a_new_process(backend, action, *arguments):
    """So that no measurement finds memory which another has already asked the system for."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.shapes", "composable_logs.analysis.run"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(timed, backend, partial(action, *arguments)).result()


def write(shape, amount, backend, root):
    points = shape(partial(ours, root, backend, "logging.resume=true"), amount)
    (run,) = (path.parent for path in Path(root).glob("*/run.json"))
    return run, points


def load(run, source):
    loaded = load_run(run, source)
    return len(loaded.metrics) + len(loaded.media)


def go_on(backend, root, records):
    """Resume, which rewinds what the last launch logged after its checkpoint, and log."""
    log = ours(root, backend, "logging.resume=true")
    for step, payload in enumerate(payloads(records), log.restore_data()[1] + 1):
        log.log_train_data(payload, step)
    log.close("interrupted")


def measure(shape, amount, backend, root):
    apart, found = partial(in_a_new_process, backend), {}
    *found["write"], (run, points) = apart(write, shape, amount, backend, root)
    for phase, source in (("load", None), ("load its files", backend)):
        *found[phase], loaded = apart(load, run, source)
        assert loaded == points, f"{backend} gave {loaded} of {points} points"
    found["size"] = [sum(path.stat().st_size for path in (run / backend).glob("[!.]*.*"))]
    if shape is shapes.ten_metrics:
        apart(go_on, backend, root, 500)
        *found["resume"], _ = apart(go_on, backend, root, 1)
    return found


def report(shape, rounds, only):
    title, amount, backends = SHAPES[shape]
    backends = [backend for backend in backends if backend in only]
    sizes = [(backend, n) for backend in backends for n in (amount, 10 * amount)]
    results = interleaved({(b, n): partial(measure, shape, n, b) for b, n in sizes}, rounds)
    phases = ["write", "load", "load its files", *["resume"] * (shape is shapes.ten_metrics)]
    rows = []
    for backend in backends:

        def both(phase, figure=0, backend=backend):
            return [
                [one[phase][figure] for one in results[backend, n]] for n in (10 * amount, amount)
            ]

        # Where a backend's files grow faster than the work, their size is what counts as the work.
        files, row = ratio(*both("size")), [backend]
        for phase in phases:
            large, small = both(phase)
            grown = max(files / 10, 1) if files > 12 and phase != "load" else 1
            limit = 3 if phase == "resume" else 12 * grown
            missed = ", MISSED" * (ratio(large, small) > limit)
            row.append(f"{statistics.median(large):.2f} s, {ratio(large, small):.1f} times{missed}")
        memory = ["{1:.0f}, {0:.0f}".format(*map(max, both(phase, 1))) for phase in phases[:2]]
        rows.append([*row, f"{files:.0f} times", *memory])
    header = [f"{10 * amount:,} {title}, against {amount:,}", *map(str.capitalize, phases)]
    table([*header, "Its files' size", "MB to write", "MB to load"], rows)


def main(names=(), rounds=3, backends=BACKENDS):
    # In a virtual machine, the first touch of a huge page can cost twenty times a later one.
    os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"
    print("At most 12 times the time, goal 10; to resume, at most 3, goal 1.\n")
    for shape in SHAPES:
        if shape.__name__ in names or not names:
            report(shape, rounds, backends)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="functions of shapes.py; all by default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--backends", nargs="+", default=BACKENDS)
    main(**vars(parser.parse_args()))

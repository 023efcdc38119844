"""Single calls: skipped ones, the slowest ones, nested payloads, `save_data` and the import."""

import subprocess
import sys
import time
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.common import interleaved, ours, payloads, ratio, spread, table, verdict

THREE = "csv,tensorboard,jsonl"
NESTED = {
    "n_collected_episodes": 2,
    "n_collected_steps": np.int64(200),
    "collect_time": 0.01,
    "collect_speed": np.float64(2e4),
    "returns": np.array([90.0, 110.0]),
    "returns_stat": dict.fromkeys(["mean", "std", "max", "min"], np.float64(1.5)),
    "lens": np.array([90, 110]),
    "lens_stat": dict.fromkeys(["mean", "std", "max", "min"], np.float32(1.5)),
    "pred_dist_std_array": None,
}


def open_ours(directory, backends, interval=1):
    log = ours(directory, backends, f"logging.train_interval={interval}")
    return log.log_training_data, log.close


def per_call(opener, payload, count, directory, *, through_close):
    write, close = opener(directory)
    write(payload, 10**9)  # passes any of these gates; the calls that follow are timed
    began = time.perf_counter()
    for step in range(10**9 + 1, 10**9 + 1 + count):
        write(payload, step)
    ended = time.perf_counter()
    close()
    return ((time.perf_counter() if through_close else ended) - began) / count


def latencies(directory):
    """With a checkpoint every 10,000 records, which is timed apart."""
    calls, saves, clock = [], [], time.perf_counter
    with ours(directory, "csv,tensorboard") as log:
        for epoch in range(10):
            for step, payload in enumerate(payloads(10_000), 10_000 * epoch):
                began = clock()
                log.log_train_data(payload, step)
                calls.append(clock() - began)
            began = clock()
            log.save_data(epoch, step, 0)
            saves.append(clock() - began)
    return np.median(calls), np.quantile(calls, 0.999), max(calls), np.median(saves)


def import_time(statement, _directory):
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def main():
    skipping = partial(per_call, payload=payloads(1)[0], count=500_000, through_close=False)
    nested = partial(per_call, payload=NESTED, count=3000, through_close=True)
    times = interleaved(
        {
            "skipped, ours with three children": partial(
                lambda d: skipping(partial(open_ours, backends=THREE, interval=10**8), directory=d)
            ),
            "skipped, tianshou": lambda d: skipping(
                partial(peers.tianshou, interval=10**8), directory=d
            ),
            "nested payload, ours to tensorboard": lambda d: nested(
                partial(open_ours, backends="tensorboard"), directory=d
            ),
            "nested payload, tianshou": lambda d: nested(peers.tianshou, directory=d),
        },
        rounds=7,
    )
    rows = [(name, spread(seconds, 1e6)) for name, seconds in times.items()]
    median, rare, slowest, save = zip(*interleaved({"": latencies}, rounds=5)[""], strict=True)
    rows += [
        ("median call, csv and tensorboard", spread(median, 1e6)),
        ("99.9th percentile", spread(rare, 1e6)),
        ("slowest of 100,000 calls", spread(slowest, 1e6)),
        ("`save_data` after 10,000 records", spread(save, 1e6)),
    ]
    statements = "import composable_logs", "from composable_logs import LoggerManager"
    imports = interleaved({s: partial(import_time, s) for s in statements}, rounds=5)
    rows += [(f"`{statement}`", spread(seconds, 1e6)) for statement, seconds in imports.items()]
    table(["Call", "µs"], rows)
    ours_skipped, theirs_skipped, ours_nested, theirs_nested = times.values()
    found = ratio(ours_skipped, theirs_skipped)
    print(
        f"A skipped call takes {found:.2f} times as long as tianshou's "
        f"(must be at most 2, goal 1): {verdict(found, 2, 1, at_most=True)}."
    )
    found = ratio(theirs_nested, ours_nested)
    print(
        f"The nested payload is written {found:.0f} times as fast as by tianshou's logger "
        f"(must reach 70, goal 150): {verdict(found, 70, 150)}."
    )

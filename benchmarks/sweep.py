"""`runs`, `compare` and `sweep.series` on a large sweep, as whole processes."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from composable_logs import CsvLogger, LoggerManager

SEEDS = 10

# A process starts with its parent's peak memory, so a small one stands in between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e6)
print(done.stdout)
"""
LIST_BY_HAND = """
import json, pathlib, sys, pandas
runs = [json.loads(path.read_bytes()) for path in pathlib.Path(sys.argv[1]).glob("*/*/run.json")]
print(pandas.DataFrame({"status": run["status"], **run["params"]} for run in runs).to_string())
"""
COMPARE_BY_HAND = """
import json, pathlib, sys, pandas, scipy.stats
rows = []
for path in pathlib.Path(sys.argv[1]).glob("*/*/run.json"):
    last = pandas.read_csv(path.parent / "csv/train.csv")["loss"].iloc[-1]
    rows.append({**json.loads(path.read_bytes())["params"], "loss": last})
table = pandas.DataFrame(rows).groupby("lr").loss.agg(["mean", "sem", "count"])
print(json.dumps(list(table["mean"] + scipy.stats.t.ppf(0.975, table["count"] - 1) * table["sem"])))
"""
SERIES = """
import sys, composable_logs
found = composable_logs.load_sweep(sys.argv[1]).series("train/loss")
print(len(found), found.memory_usage(deep=True).sum() / 1e6)
"""


def write_runs(root: Path, numbers: range, records: int, further_metrics: int = 0) -> None:
    further = {f"other_{i}": i / 7 for i in range(further_metrics)}
    for number in numbers:
        noise = random.Random(number).random
        params = {"lr": (1 + number // SEEDS) / 1000, "seed": number % SEEDS}
        options = {"root_dir": root, "train_interval": 1, "timestamp_format": str(number)}
        with LoggerManager({"csv": CsvLogger()}, params=params, **options) as log:
            for step in range(records):
                values = {"loss": noise(), "reward": noise(), "length": step % 200}
                log.log_train_data(values | further, step)


def measure(*arguments: object) -> tuple[float, float, str]:
    """Seconds, peak megabytes and output of Python with these arguments: the faster of two."""
    command = [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
    tries = []
    for _ in range(2):
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        figures, _, output = done.stdout.partition("\n")
        seconds, megabytes = map(float, figures.split())
        tries.append((seconds, megabytes, output))
    return min(tries)


def main(runs: int = 1000, records: int = 10_000) -> None:
    few, command = runs // 10, ("-m", "composable_logs.cli")
    compare = (*command, "compare", "--metric", "train/loss", "--format", "json")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_runs(root / "first", range(few), records)
        write_runs(root / "rest", range(few, runs), records)
        listed, listed_by_hand = measure(*command, "runs", root), measure("-c", LIST_BY_HAND, root)
        small, large = measure(*compare, root / "first"), measure(*compare, root)
        by_hand = measure("-c", COMPARE_BY_HAND, root)
        series = {
            f"{few:,} runs of 3 metrics": measure("-c", SERIES, root / "first"),
            f"{runs:,} runs of 3 metrics": measure("-c", SERIES, root),
        }
        write_runs(root / "wide", range(few), records, further_metrics=27)
        series[f"{few:,} runs of 30 metrics"] = measure("-c", SERIES, root / "wide")
    assert listed[2].count("finished") == runs
    for ours, theirs in zip(json.loads(large[2]), json.loads(by_hand[2]), strict=True):
        assert abs(ours["ci_high"] - theirs) < 1e-9

    def verdict(aim: str, met: bool) -> str:
        return f"{aim}: {'met' if met else 'MISSED'}"

    growth = large[0] / small[0]
    faster = by_hand[0] / large[0]
    aims = (
        verdict(f"{faster:.1f} times as fast as pandas, of at least 4 (goal 10)", faster >= 4),
        verdict("under 500 MB", large[1] < 500),
        verdict(f"{growth:.1f} times the time for {few:,} runs, of at most 12", growth <= 12),
    )
    print(f"| {records:,} records a run, in CSV | Seconds | Peak MB | Against pandas | Aim |")
    print("|---|--:|--:|--:|---|")
    for title, (seconds, megabytes, _), peer, aim in (
        (f"`runs`, {runs:,} runs", listed, listed_by_hand, verdict("under 2 s", listed[0] < 2)),
        ("the same by a pandas script", listed_by_hand, None, ""),
        (f"`compare`, {few:,} runs", small, None, ""),
        (f"`compare`, {runs:,} runs", large, by_hand, "; ".join(aims)),
        ("the same by a pandas script", by_hand, None, ""),
    ):
        ratio = f"{seconds / peer[0]:.2f}" if peer else ""
        print(f"| {title} | {seconds:.2f} | {megabytes:.0f} | {ratio} | {aim} |")
    print("\n| `sweep.series` of one metric | Points | Seconds | Peak MB | MB in the result |")
    print("|---|--:|--:|--:|--:|")
    for title, (seconds, megabytes, output) in series.items():
        points, held = map(float, output.split())
        print(f"| {title} | {points:,.0f} | {seconds:.2f} | {megabytes:.0f} | {held:.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="each takes up to 1 MB of disk")
    parser.add_argument("--records", type=int, default=10_000)
    main(**vars(parser.parse_args()))

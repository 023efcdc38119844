"""Kill a real Hydra job at random moments, relaunch it until it ends, and compare the result."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from composable_logs import load_run

JOB = Path(__file__).with_name("job.py")
SOURCES = ("csv", "jsonl", "pandas", "tensorboard", "file")


def launch(directory, seed, kill_after=None):
    """Seconds from just before the logger is built to the end; None if the job was killed."""
    command = [sys.executable, JOB, f"seed={seed}"]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        began = time.monotonic()
        try:
            job.communicate(timeout=kill_after)
        except subprocess.TimeoutExpired:
            job.kill()
    if job.returncode not in (0, -9):
        raise RuntimeError(f"the job in {directory} failed by itself")
    return None if job.returncode else time.monotonic() - began


def contents(directory):
    """All that each backend holds but wall times, by our reader and by the format's own."""
    (run,) = (path.parent for path in Path(directory).glob("logs/*/run.json"))
    found = {"status": load_run(run).status}
    for source in SOURCES:
        loaded = load_run(run, source)
        found[f"{source} numbers"] = loaded.metrics.drop(columns="wall_time").to_csv()
        found[f"{source} media"] = loaded.media.drop(columns="wall_time").to_numpy().tolist()
    for path in (*run.glob("csv/*.csv"), *run.glob("pandas/*.csv")):
        table = pd.read_csv(path, dtype=str, keep_default_na=False)
        found[str(path.relative_to(run))] = table.drop(columns="wall_time").to_csv()
    found |= {path.name: pd.read_pickle(path).to_csv() for path in run.glob("pandas/*.pkl")}
    found |= {f"file/{path.name}": path.read_bytes() for path in run.glob("file/*.csv")}
    events = EventAccumulator(str(run / "tensorboard"), {"scalars": 0}).Reload()
    for tag in events.Tags()["scalars"]:
        found[f"tag {tag}"] = repr([(event.step, event.value) for event in events.Scalars(tag)])
    return found


def lost_checkpoints(directory):
    """How often a launch went back behind a checkpoint that `save_data` had returned from."""
    lost = newest = 0
    for line in Path(directory, "report").read_text().splitlines():
        what, epoch = line.split()
        lost += what == "restored" and int(epoch) < newest
        newest = int(epoch)
    return lost


def trial(seed):
    """One run, killed again and again. Returns counts, and the names of what differs."""
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as unbroken, tempfile.TemporaryDirectory() as broken:
        seconds, kills = launch(unbroken, seed), 0
        # Mostly early, where the rewind is, and now and then late enough to get to the end.
        while launch(broken, seed, seconds * rng.random() ** 3 * 0.8) is None:
            kills += 1
        expected, found = contents(unbroken), contents(broken)
        differing = [key for key in expected | found if expected.get(key) != found.get(key)]
        return Counter(runs=1, kills=kills, lost=lost_checkpoints(broken)), differing


def run_until(kills, seed, workers=1):
    total, differences = Counter(), []
    with ThreadPoolExecutor(workers) as pool:
        while total["kills"] < kills:
            seeds = range(seed + total["runs"], seed + total["runs"] + workers)
            for one, (counts, differing) in zip(seeds, pool.map(trial, seeds), strict=True):
                total.update(counts)
                differences += [f"seed {one}: {key}" for key in differing]
                print(
                    f"seed {one}: {counts['kills']} kills, {len(differing)} differences", flush=True
                )
    return total, differences


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=501, help="go on until there were this many")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--workers", type=int, default=2)
    total, differences = run_until(**vars(parser.parse_args()))
    print(*differences, sep="\n")
    print(
        f"{total['kills']} kills in {total['runs']} runs: {len(differences)} differences, "
        f"{total['lost']} lost checkpoints"
    )
    sys.exit(bool(differences or total["lost"]))

"""The work, the interleaving and the tables that all benchmarks share."""

import gc
import random
import statistics
import tempfile
from pathlib import Path

from composable_logs import compose_logger

NAMES = [f"metric_{i}" for i in range(10)]


def payloads(count):
    rng = random.Random(0)
    return [{name: rng.random() for name in NAMES} for _ in range(count)]


def ours(root, backends, *overrides):
    """The public manager, from config, writing every step with the default durability."""
    settings = f"logger=[{backends}]", f"logging.root_dir='{root}'", "logging.train_interval=1"
    return compose_logger(*settings, *overrides)


def interleaved(contenders, rounds):
    """Run each `contender(directory)` once a round, in a fresh order. Returns all results."""
    results = {name: [] for name in contenders}
    for round_number in range(rounds):
        for name in random.Random(round_number).sample(list(contenders), len(contenders)):
            with tempfile.TemporaryDirectory() as directory:
                gc.collect()
                results[name].append(contenders[name](Path(directory)))
    return results


def spread(values, scale=1.0):
    """The median, then the least and the most."""
    middle, low, high = (scale * f(values) for f in (statistics.median, min, max))
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2 if middle >= 0.5 else 3
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def ratio(one, other):
    return statistics.median(one) / statistics.median(other)


def verdict(found, must, goal=None, *, at_most=False):
    def reaches(target):
        return found <= target if at_most else found >= target

    if goal is not None and reaches(goal):
        return "goal reached"
    return ("met" if goal is None else "met; goal missed") if reaches(must) else "MISSED"


def table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)

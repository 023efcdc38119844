"""The four aggregate scores with their intervals, against rliable."""

import time

import numpy as np
from rliable import library, metrics

from benchmarks.common import interleaved, ours, ratio, spread, table, verdict
from composable_logs import load_sweep

TASKS, SEEDS, RESAMPLES = 26, 5, 50_000
SCORES = np.random.default_rng(0).lognormal(-0.5, 1, (SEEDS, TASKS))
STATISTICS = ("mean", "median", "iqm", "optimality_gap")


def with_ours(directory):
    """From the runs on disk, where rliable starts from an array."""
    for (seed, task), score in np.ndenumerate(SCORES):
        with ours(directory, "csv") as log:
            log.log_params({"env": f"task{task}", "seed": seed})
            log.log({"score": score}, 1)
    start = time.perf_counter()
    found = load_sweep(directory).aggregate("score", "env", resamples=RESAMPLES)
    return time.perf_counter() - start, found[["value", "ci_low", "ci_high"]].to_numpy().T


def with_rliable(_):
    def four(scores):
        return np.array([getattr(metrics, f"aggregate_{name}")(scores) for name in STATISTICS])

    start = time.perf_counter()
    values, intervals = library.get_interval_estimates({"a": SCORES}, four, reps=RESAMPLES)
    return time.perf_counter() - start, np.vstack([values["a"], intervals["a"]])


def main():
    results = interleaved({"ours": with_ours, "rliable": with_rliable}, rounds=3)
    seconds = {name: [taken for taken, _ in rounds] for name, rounds in results.items()}
    own, theirs = (rounds[0][1] for rounds in results.values())
    np.testing.assert_allclose(own[0], theirs[0], rtol=1e-12)
    times = ratio(seconds["rliable"], seconds["ours"])
    table(
        [
            f"{TASKS} tasks by {SEEDS} seeds, {RESAMPLES:,} resamples",
            "Seconds",
            "Times as fast",
            "",
        ],
        [
            ["ours", spread(seconds["ours"]), f"{times:.0f}", f"20 at least: {verdict(times, 20)}"],
            ["rliable", spread(seconds["rliable"]), 1, ""],
        ],
    )
    gap = (np.abs(own[1:] - theirs[1:]) / (theirs[2] - theirs[1])).max()
    print(f"The intervals' ends differ by at most {gap:.1%} of their width.")

"""Opening a run in a warm process, against Hydra's composition of the same config."""

import subprocess
import time
from contextlib import chdir

import hydra

from benchmarks.common import interleaved, ratio, spread, table, verdict
from composable_logs import compose_logger

PEER = "Hydra composes the config"


def overrides(directory):
    return ["logger=[csv,tensorboard]", f"logging.root_dir='{directory / 'logs'}'"]


def composing(directory):
    with hydra.initialize_config_module("composable_logs.conf", version_base="1.3"):
        began = time.perf_counter()
        hydra.compose("composable_logs", overrides(directory))
        return time.perf_counter() - began


def opening(directory):
    with chdir(directory):
        began = time.perf_counter()
        with compose_logger(*overrides(directory)):
            return time.perf_counter() - began


def opening_in_a_checkout(directory):
    git = "git", "-C", directory, "-c", "user.name=A", "-c", "user.email=a@example.com"
    (directory / "train.py").write_text("print('training')\n")
    for command in ("init", "add train.py", "commit --no-gpg-sign -m first"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    return opening(directory)


def main():
    ours = {"`compose_logger`": opening, "the same, in a git checkout": opening_in_a_checkout}
    contenders = {PEER: composing, **ours}
    interleaved(contenders, rounds=1)  # for the imports
    times = interleaved(contenders, rounds=21)
    rows = [(name, spread(t, 1e3), f"{ratio(t, times[PEER]):.2f}") for name, t in times.items()]
    table(["Call", "ms", "Times Hydra's"], rows)
    found = max(ratio(times[name], times[PEER]) for name in ours)
    print(
        f"Opening a run takes up to {found:.2f} times as long as composing its config "
        f"(must be at most 1.4, goal 1.1): {verdict(found, 1.4, 1.1, at_most=True)}."
    )

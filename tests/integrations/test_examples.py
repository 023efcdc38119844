import runpy
import signal
import time
from pathlib import Path

import hydra
import pytest
import support
import warm

import composable_logs as cl

EXAMPLES = support.ROOT / "examples"
#: For each example: overrides that shorten it, the series to follow, and the step to die at.
SHORT = {
    "torch_loop": (["epochs=4"], "train/loss", 5120),
    "tianshou_dqn": (["epochs=3", "steps_per_epoch=100"], "training/n_collected_steps", 150),
    "d3rlpy_dqn": (["epochs=3", "steps_per_epoch=10"], "loss", 20),
    "lightning_classifier": (["epochs=2"], "train/loss", 87),
    "sb3_ppo": (["epochs=3", "steps_per_epoch=64"], "train/loss", 128),
    "transformers_lm": (["epochs=2"], "train/loss", 48),
    "accelerate_loop": (["epochs=3"], "train/loss", 45),
}
#: These restore all of their state, and so end with the very values of an unbroken run.
EXACT = ("torch_loop", "lightning_classifier", "transformers_lm", "accelerate_loop")

PRESET = """
    # @package _global_
    defaults:
      - override /logger: [csv, jsonl, tensorboard]
    logging: {root_dir: lab, resume: true, train_interval: 10, flush_secs: 0}
    logger:
      killer: {_target_: killer.Killer}
"""
KILLER = """
    import os, signal
    from composable_logs import Backend

    class Killer(Backend):
        def append(self, records):
            if records[-1].step >= float(os.environ.get("KILL_AT", "inf")):
                os.kill(os.getpid(), signal.SIGKILL)
"""


def in_this_process(name, *overrides):
    with hydra.initialize_config_dir(str(EXAMPLES / name), version_base="1.3"):
        config = hydra.compose("config", [*SHORT[name][0], *overrides])
    runpy.run_path(str(EXAMPLES / name / "train.py"))["main"](config)


def test_every_example_is_covered():
    elsewhere = {"paper"}  # a whole sweep, which tests/cli/test_paper.py runs
    assert {path.parent.name for path in EXAMPLES.glob("*/train.py")} == SHORT.keys() | elsewhere


@pytest.mark.parametrize("name", SHORT)
def test_without_backends_an_example_writes_nothing(name):
    in_this_process(name, "logger=[]")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", SHORT)
def test_a_finished_example_is_left_alone_until_it_gets_more_epochs(name):
    found = []
    for epochs in (2, 2, 3):
        options = "logger=[csv]", "logging.resume=true", "logging.train_interval=10"
        in_this_process(name, *options, f"epochs={epochs}")
        found.append(support.points(support.only_run()))
    assert repr(found[0]) == repr(found[1])  # by text, as a NaN differs from itself
    before, after = found[1][SHORT[name][1]], found[2][SHORT[name][1]]
    assert after[: len(before)] == before and after[len(before)][0] > before[-1][0]


@pytest.mark.early
@pytest.mark.warm("trainers")
def test_one_preset_drives_all_examples_through_a_kill_and_runs_lists_them(steps):
    support.write("team/preset/lab.yaml", PRESET)
    env = {"PYTHONPATH": str(support.write("team/killer.py", KILLER).parent)}
    for name, (overrides, series, at) in SHORT.items():
        command = EXAMPLES / name / "train.py", "-cd", "team", "preset=lab", *overrides
        # Cold, so that each example is once run with no imports but its own.
        killed = support.python(*command, env=env | warm.COLD | {"KILL_AT": str(at)}, check=False)
        assert killed.returncode == -signal.SIGKILL, killed.stderr[-3000:]
        (run,) = Path("lab").glob(f"{name}_*")
        assert cl.load_run(run).status == "interrupted"
        relaunched = time.time()
        support.python(*command, env=env)

        in_this_process(
            name, "logger=[csv]", "logging.train_interval=10", f"logging.root_dir={name}"
        )
        whole, found = support.points(support.only_run(name)), support.points(run, "csv")
        for source in ("csv", "jsonl", "tensorboard"):
            assert steps(support.points(run, source))[series] == steps(whole)[series], name
        assert name not in EXACT or found[series] == whole[series], name
        rows = cl.load_run(run).metrics
        old = rows[rows.wall_time < relaunched]
        assert len(old) and old.step.max() < at, (
            f"{name} kept all, or nothing, of its first attempt"
        )

    assert [cl.load_run(run).status for run in support.runs("lab")] == ["finished"] * len(SHORT)
    listed = support.python("-m", "composable_logs.cli", "runs", "lab", env={"COLUMNS": "400"})
    assert all(name in listed.stdout for name in SHORT)


def test_the_torch_example_learns_and_logs_under_the_default_config():
    in_this_process("torch_loop", "epochs=8", "watch_interval=64")
    points = support.points(support.only_run())
    assert points["train/loss"][-1][1] < points["train/loss"][0][1] / 2
    assert points["test/accuracy"][-1][1] > 0.85
    assert len(points["watch/gradients/0.weight/norm"]) == 4

"""A researcher's week with the torch example, in real processes."""

import shutil
import signal
from pathlib import Path

import pytest
import support
import torch
from services.servers import mlflow_points, mlflow_runs, wandb_points, wandb_runs
from support import assert_everywhere, points

import composable_logs as cl

pytestmark = pytest.mark.warm("trainers", nested=True)

EXAMPLE = support.ROOT / "examples/torch_loop"
EPOCH = 2048
PRESET = """
    # @package _global_
    defaults:
      - override /logger: [csv, jsonl, pandas, tensorboard, file, mlflow, wandb]
    logging: {resume: true, train_interval: 512, flush_secs: 0}
    logger:
      killer: {_target_: killer.Killer}
      mlflow: {close_timeout: 240}
      wandb: {close_timeout: 240}
"""
KILLER = """
    import os, signal
    from composable_logs import Backend

    class Killer(Backend):
        keeps_records = False

        def start(self, run):
            self.lr = run.params["lr"]

        def append(self, records):
            if f"{self.lr} {records[-1].step}" == os.environ.get("KILL_AT"):
                os.kill(os.getpid(), signal.SIGKILL)
"""
CRASHING = """
    import sys
    from composable_logs import compose_logger

    run = sys.argv[1]
    with compose_logger("logger=[]", f"logging.append_to={run}", "logging.resume_epoch=2") as log:
        log.log_test_data({"robustness": 0.5}, log.restore_data()[1])
        raise MemoryError("the second split is too large")
"""


def launch(script, *overrides, kill_at=""):
    env = {
        "GIT_DIR": "none",
        "PYTHONPATH": str(Path("team").absolute()),
        "KILL_AT": kill_at,
        "HOME": str(Path.cwd()),
    }
    done = support.python(EXAMPLE / script, "-cd", "team", *overrides, env=env, check=not kill_at)
    assert not kill_at or done.returncode == -signal.SIGKILL, done.stderr
    assert "LoggingWarning" not in done.stderr, done.stderr


def until(found, step):
    kept = {name: [point for point in held if point[0] <= step] for name, held in found.items()}
    return {name: held for name, held in kept.items() if held}


def assert_holds(run, expected):
    """In the local backends, and in the remote runs that have not been superseded."""
    from mlflow import MlflowClient

    assert_everywhere(run, expected)
    expected = {name: sorted(held) for name, held in expected.items()}
    client = MlflowClient(f"sqlite:///{run.parent}/mlflow.db")
    own = [one for one in mlflow_runs(client, "torch_loop") if one.info.run_name == run.name]
    (remote,) = (one for one in own if "composable_logs.superseded_by" not in one.data.tags)
    assert (mlflow_points(client, remote), remote.info.status) == (expected, "FINISHED")
    (offline,) = (
        one
        for one in wandb_runs(run).values()
        if not any("superseded" in head.get("tags", ()) for head in one["run"])
    )
    for name, held in expected.items():
        assert sorted(wandb_points(offline, name, f"{name.split('/')[0]}/env_step")) == held


@pytest.mark.early
def test_a_researchers_week():
    support.write("team/preset/lab.yaml", PRESET)
    support.write("team/killer.py", KILLER)
    plain = "logger=[csv]", "logging.train_interval=512"
    launch("train.py", *plain, "epochs=7", "logging.root_dir=unbroken")
    unbroken = points(support.only_run("unbroken"))

    # Train, kill, resume and finish.
    launch("train.py", "preset=lab", "epochs=4", kill_at=f"0.1 {2 * EPOCH + 1024}")
    parent = support.only_run()
    assert cl.load_run(parent).status == "interrupted"
    assert_everywhere(parent, until(unbroken, 2 * EPOCH + 512))
    launch("train.py", "preset=lab", "epochs=4")
    assert_holds(parent, until(unbroken, 4 * EPOCH))

    # Evaluate three checkpoints from two scripts, one of which crashes.
    launch(
        "evaluate.py", "-m", "preset=lab", f"logging.append_to={parent}", "logging.resume_epoch=4,3"
    )
    crashed = support.python(support.write("crash.py", CRASHING), parent, check=False)
    assert "MemoryError" in crashed.stderr
    held_out = points(parent)["test/held_out_accuracy"]
    assert [step for step, _ in held_out] == [4 * EPOCH, 3 * EPOCH]
    for step, accuracy in held_out:  # so each was of its own checkpoint
        assert abs(accuracy - dict(unbroken["test/accuracy"])[step]) < 0.03
    appended = {"test/held_out_accuracy": held_out, "test/robustness": [(2 * EPOCH, 0.5)]}
    assert_holds(parent, until(unbroken, 4 * EPOCH) | appended)
    assert (cl.load_run(parent).status, cl.load_run(parent).params["epochs"]) == ("finished", 4)

    # Extend the run.
    launch("train.py", "preset=lab", "epochs=7")
    assert_holds(parent, unbroken | appended)

    # Fork it at its best checkpoint with two rates, kill one fork, and relaunch.
    best = max(unbroken["test/accuracy"], key=lambda point: point[1])[0]
    assert best < 7 * EPOCH, "the test needs a best checkpoint that is not the last"
    fork = (
        "-m",
        "lr=0.03,0.01",
        "epochs=9",
        f"logging.fork_from={parent}",
        "logging.resume_epoch=best",
    )
    launch("train.py", *fork, *plain, "logging.root_dir=unbroken_forks")
    before = support.snapshot(parent), (parent / "run.json").read_bytes()
    launch("train.py", *fork, "preset=lab", kill_at=f"0.01 {best + EPOCH + 512}")
    forks = [run for run in support.runs() if run != parent]
    assert [cl.load_run(run).status for run in forks] == ["interrupted", "finished"]
    launch("train.py", *fork, "preset=lab")
    assert (support.snapshot(parent), (parent / "run.json").read_bytes()) == before

    # Delete the parent.
    shutil.rmtree(parent)
    launch("train.py", *fork, "preset=lab")
    assert support.runs() == forks
    for run, twin, lr in zip(forks, support.runs("unbroken_forks"), (0.01, 0.03), strict=True):
        expected = points(twin)
        assert until(expected, best) == until(unbroken | appended, best)
        assert expected["test/accuracy"][-1][0] == 9 * EPOCH
        assert_holds(run, expected)
        saved = torch.load(next(run.glob("checkpoints/epoch9_*")))
        assert saved["objects"]["optimizer"]["param_groups"][0]["lr"] == lr

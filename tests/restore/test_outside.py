"""Checkpoints that lie outside their run."""

import os
import time
from pathlib import Path

import pytest
import support
import torch

import composable_logs as cl
from composable_logs.integrations.torch import Checkpointer

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")


def saved(path, returned=None):
    with support.manager("csv") as log:
        log.save_data(1, 0, 0, lambda *_: support.write(path, "weights") and (returned or path))
    return log.run_dir


def touch_later(path):
    os.utime(path, (time.time() + 5, time.time() + 5))


@pytest.mark.parametrize("key", ["resume", "append_to", "fork_from"])
@pytest.mark.parametrize("returned", ["results/weights", "results"])
def test_a_checkpoint_that_another_run_has_written_over_is_warned_of(key, returned):
    run = saved("results/weights", returned)
    touch_later(support.write("results/from_a_slow_rank", ""))
    with support.manager("csv", **{key: run}) as log:
        assert Path(log.checkpoint_path).exists()
    touch_later("results/weights")
    with pytest.warns(cl.LoggingWarning, match=f"{returned} has been written since {run.name}"):
        support.manager("csv", **{key: run}).close()


def test_a_relative_path_is_found_from_another_directory(monkeypatch):
    run, here = saved("weights"), Path.cwd()
    with support.manager("csv", resume=run) as log:
        assert log.checkpoint_path == "weights"
    os.mkdir("next")
    monkeypatch.chdir("next")
    with support.manager("csv", resume=run) as log:
        assert log.checkpoint_path == str(here / "weights")


def test_runs_of_one_name_keep_their_checkpoints_apart_under_one_root():
    def train(root, value):
        model = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(model.weight)
        with support.manager("csv", run_name="base", root_dir=root, resume=True) as log:
            checkpoints = Checkpointer(log, {"model": model}, root_dir="scratch")
            done = checkpoints.restore()[0]
            model.weight.data += value
            checkpoints.save(done + 1, 0, 0)
            return model.weight.item(), Path(log.checkpoint_path).parent.name == "base"

    launches = [train("a", 1), train("b", 100), train("a", 1), train("b", 100)]
    assert launches == [(1, True), (100, False), (2, True), (200, False)]

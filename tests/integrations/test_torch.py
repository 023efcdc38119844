import random
from pathlib import Path

import numpy as np
import pytest
import support
import torch

import composable_logs as cl
from composable_logs.integrations.torch import Checkpointer, watch


def train(log, epochs, seed=0, **options):
    """Every source of randomness, and the optimiser's state, has a part in the loss."""
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
    model, generator = torch.nn.Linear(3, 1), torch.Generator().manual_seed(seed)
    optimizer = torch.optim.Adam(model.parameters(), lr=np.float64(0.1))
    objects = {"model": model, "optimizer": optimizer, "generator": generator}
    checkpoints = Checkpointer(log, objects, **options)
    for epoch in range(checkpoints.restore()[0] + 1, epochs + 1):
        inputs = torch.randn(4, 3) + torch.randn(3, generator=generator)
        loss = (model(inputs) - random.gauss(0, 1) - np.random.randn()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        log.log_train_data({"loss": loss}, epoch)
        checkpoints.save(epoch, epoch, epoch)


def kept(directory):
    return sorted(int(path.name[5:].partition("_")[0]) for path in Path(directory).iterdir())


def test_a_resumed_training_has_the_values_of_an_unbroken_one():
    with support.manager("csv", root_dir="whole") as whole:
        train(whole, 7)
    with support.manager("csv") as log:
        train(log, 3)
    with support.manager("csv", resume=True) as log:
        train(log, 7, seed=1)
    assert support.points(log.run_dir) == support.points(whole.run_dir)
    assert kept(log.run_dir / "checkpoints") == [5, 6, 7]


def test_going_back_keeps_the_checkpoints_that_the_marks_name():
    with support.manager("csv") as log:
        train(log, 9, keep=None)
    with support.manager("csv", resume=True, resume_epoch=3) as log:
        train(log, 4, keep=2)
    assert kept(log.run_dir / "checkpoints")[:3] == [3, 4, 5]
    with support.manager("csv", resume=True) as log:
        train(log, 10, keep=2)
    assert kept(log.run_dir / "checkpoints") == [9, 10]


def test_the_marked_checkpoint_outlasts_files_that_never_got_a_mark():
    with support.manager("csv") as log:
        checkpoints = Checkpointer(log, {}, keep=2)
        checkpoints.save(1, 1, 1)
        for epoch in (2, 3, 4):
            checkpoints.write(epoch, epoch, epoch)
    assert kept(log.run_dir / "checkpoints") == [1, 3, 4]


def test_a_failed_write_leaves_no_file_and_no_mark(monkeypatch):
    def half_save(_, file):
        file.write(b"half")
        raise OSError("No space left on device")

    with support.manager("csv") as log:
        train(log, 2)
        monkeypatch.setattr(torch, "save", half_save)
        with pytest.raises(OSError, match="No space"):
            Checkpointer(log, {}).save(3, 3, 3)
        assert log.restore_data() == (2, 2, 2)
    assert kept(log.run_dir / "checkpoints") == [1, 2]


def test_restoring_builds_no_arbitrary_object():
    with support.manager("csv") as log:
        train(log, 1)
    torch.save({"objects": Path("any class")}, log.checkpoint_path)
    with pytest.raises(Exception, match="Weights only"), support.manager("csv", resume=True) as log:
        train(log, 2)


def test_what_cannot_be_restored_is_named():
    with support.manager("csv") as log:
        train(log, 1)
    with support.manager("csv", resume=True) as log:
        with pytest.raises(cl.LoggingError, match="has no 'critic'"):
            Checkpointer(log, {"critic": torch.nn.Linear(1, 1)}).restore()
        Path(log.checkpoint_path).unlink()
        with pytest.raises(cl.LoggingError, match=r"epoch1_.* is gone"):
            Checkpointer(log, {}).restore()
        with pytest.raises(cl.ConfigError, match="keep is 1"):
            Checkpointer(log, {}, keep=1)
        with pytest.raises(cl.ConfigError, match="'lr' cannot be checkpointed"):
            Checkpointer(log, {"lr": 0.1})


def test_without_backends_only_a_root_dir_gets_checkpoints():
    with cl.LoggerManager() as log:
        train(log, 2)
        assert not list(Path().iterdir())
    with cl.LoggerManager() as log:
        train(log, 2, root_dir="big")
    assert kept(Path("big", log.run_dir.name)) == [1, 2]


def test_a_rank_that_is_not_in_a_checkpoint_keeps_its_random_state(monkeypatch):
    with support.manager("csv", patience_secs=0.1) as log:
        checkpoints = Checkpointer(log, {})
        checkpoints.save(1, 1, 1)
        monkeypatch.setenv("RANK", "1")
        monkeypatch.setenv("WORLD_SIZE", "2")
        checkpoints.write(2, 2, 2)
        state = torch.manual_seed(123).get_state()
        assert checkpoints.restore() == (1, 1, 1)
    assert kept(log.run_dir / "checkpoints") == [1]
    assert torch.equal(torch.get_rng_state(), state)


def test_watch_logs_weights_and_gradients_at_its_interval():
    model = torch.nn.Linear(2, 1).bfloat16()
    model.weight.data = torch.tensor([[3.0, -4.0]]).bfloat16()
    model.bias.requires_grad = False
    model(torch.tensor([1.0, 2.0]).bfloat16()).backward()
    with support.manager("tensorboard") as log:
        for step in range(1, 8):
            watch(log, model, step, interval=3, histograms=True)
    points = support.tensorboard_points(log.run_dir / "tensorboard")
    for name, value in {"mean": -0.5, "std": 3.5, "min": -4, "max": 3, "norm": 5}.items():
        assert points[f"watch/weights/weight/{name}"] == [(3, value), (6, value)]
    assert points["watch/gradients/weight/mean"] == [(3, 1.5), (6, 1.5)]
    assert points["watch/weights/bias/std"] == [(3, 0), (6, 0)]
    assert "watch/gradients/bias/mean" not in points
    events = support.accumulator(log.run_dir / "tensorboard")
    assert events.Histograms("watch/gradients/weight/histogram")[0].histogram_value.max == 2

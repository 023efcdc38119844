import io
import json
from pathlib import Path

import lightning
import matplotlib.pyplot as plt
import numpy as np
import PIL.Image
import pytest
import support
import torch
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger

import composable_logs as cl
from composable_logs.integrations.lightning import LightningLogger

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
POINTS = torch.randn(24, 2, generator=torch.Generator().manual_seed(0))


def batches(count):
    return torch.utils.data.DataLoader(POINTS[: 4 * count], batch_size=4)


class Model(lightning.LightningModule):
    def __init__(self, lr=0.05, attempt=1, hook=lambda model: None):
        super().__init__()
        self.save_hyperparameters("lr")
        torch.manual_seed(0)
        self.net, self.attempt, self.hook = torch.nn.Linear(2, 1), float(attempt), hook

    def training_step(self, batch, index):
        self.hook(self)
        loss = self.net(batch).square().mean()
        self.log("train/loss", loss, on_step=True, on_epoch=True)
        self.log("attempt", self.attempt)
        return loss

    def validation_step(self, batch, index):
        self.log("val_loss", self.net(batch).square().mean(), on_step=True, on_epoch=True)

    def test_step(self, batch, index):
        self.log("test/loss", self.net(batch).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr, momentum=0.5)


def trainer(logger, *callbacks, epochs=4, **options):
    return lightning.Trainer(
        logger=logger,
        callbacks=[LearningRateMonitor(), *callbacks],
        max_epochs=epochs,
        log_every_n_steps=1,
        accelerator="cpu",
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


def fit(log, model=None, *callbacks, path=None, **options):
    made = trainer(LightningLogger(log), *callbacks, **options)
    made.fit(model or Model(), batches(6), batches(2), ckpt_path=path)
    return made


def manager(**options):
    return support.manager("csv", "tensorboard", "jsonl", **options)


def until(kill, log, step, **options):
    return Model(hook=lambda model: model.global_step == step and kill(log, **options))


def curves(log, source=None):
    """The series, less the one that tells the attempts apart; and that one's values."""
    points = support.points(log.run_dir, source)
    attempts = points.pop("attempt")
    assert [step for step, _ in attempts] == list(range(len(attempts)))
    return points, [value for _, value in attempts]


def unbroken(*callbacks, **options):
    with manager(root_dir="whole") as log:
        fit(log, Model(), *callbacks, **options)
    return curves(log)[0]


def test_fit_and_test_give_the_series_of_lightnings_own_logger():
    stock = TensorBoardLogger("stock", default_hp_metric=False)
    with manager() as log:
        made = trainer([LightningLogger(log), stock])
        made.fit(Model(), batches(6), batches(2))
        made.test(dataloaders=batches(2), ckpt_path="best")
        assert cl.load_run(log.run_dir).status == "running"
    theirs = support.stock_points(stock.log_dir)
    assert {"train/loss_step", "val_loss_step", "test/loss", "epoch", "lr-SGD"} < theirs.keys()
    assert support.tensorboard_points(log.run_dir / "tensorboard") == theirs
    assert cl.load_run(log.run_dir).params == {"lr": 0.05}
    assert Path(log.checkpoint_path) == log.run_dir / "checkpoints" / "epoch=3-step=24.ckpt"


def test_a_killed_fit_resumes_as_if_unbroken(kill):
    with kill.expected():
        fit(log := manager(), until(kill, log, 16))
    with manager(resume=True) as log:
        fit(log, Model(attempt=2), path=log.checkpoint_path)
    whole = unbroken()
    for source in ("jsonl", "csv", "tensorboard"):
        assert curves(log, source)[1] == [1] * 12 + [2] * 12
    assert curves(log)[0] == curves(log, "csv")[0] == whole


def test_an_older_checkpoint_takes_the_logs_further_back(kill):
    with kill.expected():
        log = manager()
        fit(log, until(kill, log, 20), ModelCheckpoint(save_top_k=-1))
    with manager(resume=True) as log:
        fit(log, Model(attempt=2), path=log.run_dir / "checkpoints" / "epoch=0-step=6.ckpt")
    assert curves(log) == (unbroken(), [1] * 6 + [2] * 18)


@pytest.mark.parametrize(
    ("saving", "options", "first"),
    [
        ({"every_n_train_steps": 4}, {}, 8),
        ({"save_on_train_epoch_end": False}, {"val_check_interval": 3}, 9),
    ],
)
def test_a_checkpoint_within_an_epoch_keeps_its_own_step(kill, saving, options, first):
    with kill.expected():
        fit(log := manager(), until(kill, log, 11), ModelCheckpoint(**saving), **options)
    with manager(resume=True) as log:
        fit(log, Model(attempt=2), ModelCheckpoint(**saving), path=log.checkpoint_path, **options)
    assert curves(log)[1] == [1] * first + [2] * (24 - first)


def test_accumulated_batches_resume_as_if_unbroken(kill):
    options = {"accumulate_grad_batches": 4}
    with kill.expected():
        fit(log := manager(), until(kill, log, 5), **options)
    with manager(resume=True) as log:
        fit(log, Model(attempt=2), path=log.checkpoint_path, **options)
    assert curves(log) == (unbroken(**options), [1] * 4 + [2] * 4)


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_step_that_the_module_chooses_is_logged_once_after_a_resume(kill, scale):
    class ByEpoch(Model):
        def validation_step(self, batch, index):
            self.log_dict({"val": self.attempt, "step": float(scale * self.current_epoch)})

        def on_train_epoch_end(self):
            self.log_dict({"seen": self.attempt, "step": float(scale * self.current_epoch)})

    def dies(model):
        return model.global_step == 25 and kill(log)

    with kill.expected():
        fit(log := manager(), ByEpoch(hook=dies), ModelCheckpoint(every_n_epochs=3), epochs=6)
    with manager(resume=True) as log:
        saving = ModelCheckpoint(every_n_epochs=3)
        fit(log, ByEpoch(attempt=2), saving, path=log.checkpoint_path, epochs=6)
    for name in ("val", "seen"):
        expected = [(scale * epoch, 1 if epoch < 3 else 2) for epoch in range(6)]
        assert support.points(log.run_dir, "csv")[name] == expected


def test_a_kill_between_the_checkpoint_and_its_mark_loses_no_step(kill):
    class Dying(LightningLogger):
        def after_save_checkpoint(self, callback):
            if "epoch=1" in callback.best_model_path:
                kill(self.manager, flush=False)
            super().after_save_checkpoint(callback)

    with kill.expected():
        trainer(Dying(log := manager(flush_secs=600))).fit(Model(), batches(6), batches(2))
    with manager(resume=True) as log:
        fit(log, Model(attempt=2), path=log.run_dir / "checkpoints" / "epoch=1-step=12.ckpt")
    assert curves(log)[1] == [1] * 12 + [2] * 12


def test_a_resumed_run_given_no_checkpoint_starts_from_zero(kill):
    with kill.expected():
        fit(log := manager(), until(kill, log, 16))
    with manager(resume=True) as log:
        fit(log, Model(attempt=2))
    assert curves(log) == (unbroken(), [2] * 24)


@pytest.mark.parametrize("resumed", [False, True])
def test_a_second_fit_adds_to_the_first(resumed):
    if resumed:
        manager().close()
    with manager(resume=resumed) as log:
        made = fit(log, model := Model(), epochs=2)
        made.fit_loop.max_epochs, model.attempt = 3, 2.0
        made.fit(model, batches(6), batches(2))
    assert curves(log)[1] == [1] * 12 + [2] * 6


def test_testing_an_early_checkpoint_rewinds_nothing_even_in_a_later_attempt():
    with manager() as log:
        made = fit(log, Model(), ModelCheckpoint(every_n_epochs=3))
        made.test(Model(), batches(2), ckpt_path=log.checkpoint_path)
    assert curves(log)[1] == [1] * 24
    with manager(resume=True) as log:
        trainer(LightningLogger(log)).test(Model(), batches(2), ckpt_path=log.checkpoint_path)
    assert curves(log)[1] == [1] * 24
    assert len(curves(log)[0]["test/loss"]) == 1


def test_a_finished_job_launched_again_doubles_nothing():
    found = []
    for _ in range(2):
        with manager(resume=True) as log:
            fit(log, model := Model(), path=log.checkpoint_path).test(model, batches(2))
        found.append(curves(log))
    assert found[0] == found[1]


def test_without_autolog_the_callback_is_asked_for(kill):
    off = {"enable_autolog_hparams": False}
    with manager(root_dir="other") as log, pytest.warns(cl.LoggingWarning, match="logger.callback"):
        fit(log, epochs=1, **off)
    logger = LightningLogger(log := manager())
    with kill.expected():
        trainer(logger, logger.callback, **off).fit(until(kill, log, 8), batches(6))
    with manager(resume=True) as log:
        logger = LightningLogger(log)
        made = trainer(logger, logger.callback, **off)
        made.fit(Model(attempt=2), batches(6), ckpt_path=log.checkpoint_path)
    assert curves(log)[1] == [1] * 6 + [2] * 18


def test_the_experiment_takes_what_a_summary_writer_does():
    pixels = torch.arange(2 * 3 * 5 * 4, dtype=torch.uint8).reshape(2, 3, 5, 4)
    figure = plt.figure()
    with support.manager("tensorboard") as log:
        writer = LightningLogger(log).experiment
        writer.add_image("one", pixels[0], 1)
        writer.add_images("two", pixels.numpy(), 2)
        writer.add_figure("plot", figure, 3)
        writer.add_histogram("spread", torch.arange(10.0), 4)
        writer.add_text("note", "hello", 5)
        writer.add_scalars("pair", {"a": 1, "b": 2}, 6)
        with pytest.raises(ValueError, match="dataformats='HW'"):
            writer.add_image("bad", pixels[0], dataformats="HW")
    events = support.accumulator(log.run_dir / "tensorboard")
    one, two = (
        np.array(PIL.Image.open(io.BytesIO(events.Images(tag)[0].encoded_image_string)))
        for tag in ("one", "two")
    )
    assert (one == pixels[0].permute(1, 2, 0).numpy()).all()
    assert (two == np.hstack(list(pixels.permute(0, 2, 3, 1).numpy()))).all()
    assert events.Images("plot")[0].step == 3 and not plt.fignum_exists(figure.number)
    assert events.Histograms("spread")[0].histogram_value.num == 10
    (text,) = (tag for tag in events.Tags()["tensors"] if tag.startswith("note"))
    assert events.Tensors(text)[0].tensor_proto.string_val == [b"hello"]
    assert events.Scalars("pair/b")[0].value == 2


def test_lightnings_loggers_are_children_from_yaml():
    for name, target in {"theirs": "CSVLogger", "board": "TensorBoardLogger"}.items():
        node = {"_target_": f"lightning.pytorch.loggers.{target}", "save_dir": name}
        support.write(f"conf/logger/{name}.yaml", json.dumps({name: {**node, "interval": 2}}))
    with cl.compose_logger("logger=[csv,theirs,board]", params={"lr": 2}, config_dir="conf") as log:
        for step in range(4):
            log.log({"loss": step / 2}, step)
        log.log_test_data({"reward": 7}, 3)
    theirs = Path("theirs/lightning_logs/version_0")
    rows = (theirs / "metrics.csv").read_text().split()
    assert rows == ["loss,step,test/reward", "0.0,0,", "1.0,2,", ",3,7"]
    assert "lr: 2" in (theirs / "hparams.yaml").read_text()
    board = support.tensorboard_points("board/lightning_logs/version_0")
    assert (board["loss"], board["test/reward"]) == ([(0, 0), (2, 1)], [(3, 7)])


@pytest.mark.parametrize("ranks", ["zero", "all"])
def test_two_processes_under_ddp_share_one_run_and_resume_it(ranks):
    """Lightning starts the second process itself, under another job name."""
    command = (
        support.ROOT / "examples/lightning_classifier/train.py",
        *("devices=2", "logger=[csv]", "logging.resume=true", "logging.experiment_name=null"),
        f"logging.ranks={ranks}",
    )
    env = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    for epochs in (1, 2):
        support.python(*command, f"epochs={epochs}", env=env, timeout=200)
    run = cl.load_run(directory := support.only_run())
    assert run.status == "finished"
    losses = run.metrics[run.metrics.name == "train/loss"]
    by_rank = [rows for _, rows in losses.groupby("rank")] if ranks == "all" else [losses]
    assert [list(rows.step) for rows in by_rank] == [list(range(7, 64, 8))] * len(by_rank)
    assert len(by_rank) == (2 if ranks == "all" else 1)
    assert (directory / "rank1").exists() == (ranks == "all")

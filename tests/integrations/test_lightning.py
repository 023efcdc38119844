import io
import json
import os
import shutil
import signal
from pathlib import Path

import lightning
import matplotlib.pyplot as plt
import numpy as np
import PIL.Image
import pytest
import support
import torch
from lightning.pytorch.callbacks import (
    EarlyStopping,
    LambdaCallback,
    LearningRateFinder,
    LearningRateMonitor,
    ModelCheckpoint,
    OnExceptionCheckpoint,
)
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.tuner import Tuner

import composable_logs as cl
from composable_logs.integrations.lightning import LightningLogger
from composable_logs.run.job import Job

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
    class Dying(TorchCheckpointIO):
        def save_checkpoint(self, checkpoint, path, storage_options=None):
            super().save_checkpoint(checkpoint, path)
            if "epoch=1" in path:
                kill(log, flush=False)

    with kill.expected():
        fit(log := manager(flush_secs=600), plugins=[Dying()])
    with manager(resume=True) as log:
        assert "epoch=0" in log.checkpoint_path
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


def weight_updates(log):
    """The attempt behind each step. Lightning skips a number if it resumes within a batch."""
    found = support.points(log.run_dir, "csv")["attempt"]
    assert [step for step, _ in found] == sorted({step for step, _ in found})
    return [value for _, value in found]


def test_slurms_checkpoints_carry_a_run_through_two_pre_emptions(kill, monkeypatch):
    support.write("bin/scontrol", '#!/bin/sh\necho "$@" >> requeued\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    job = {"NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0, "JOB_ID": 77, "JOB_NAME": "job"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))

    def launch(attempt, at=None):
        def pre_empt(model):
            if model.global_step == at:
                signal.raise_signal(signal.SIGUSR1)
            if at and model.global_step == at + 2:
                kill(log)

        log = manager(resume=True)
        model, path = Model(attempt=attempt, hook=pre_empt), log.checkpoint_path
        assert path is None if attempt == 1 else path.endswith(f"hpc_ckpt_{attempt - 1}.ckpt")
        fit(log, model, path=path, default_root_dir=log.run_dir)
        return log

    for attempt, at in ((1, 8), (2, 14)):
        with kill.expected():
            launch(attempt, at)
    (log := launch(3)).close()
    assert Path("requeued").read_text() == "requeue 77\n" * 2
    assert weight_updates(log) == [1] * 8 + [2] * 6 + [3] * 10


def test_a_checkpoint_at_an_exception_is_where_the_run_goes_on():
    failing = Model(hook=lambda model: 1 / (model.global_step - 9))
    with pytest.raises(ZeroDivisionError), manager() as log:
        fit(log, failing, OnExceptionCheckpoint("rescue"))
    with manager(resume=True) as log:
        assert log.checkpoint_path == os.path.abspath("rescue/on_exception.ckpt")
        fit(log, Model(attempt=2), OnExceptionCheckpoint("rescue"), path=log.checkpoint_path)
    assert weight_updates(log) == [1] * 9 + [2] * 15


def test_save_checkpoint_sets_a_mark_unless_it_is_no_place_to_resume_from():
    with manager() as log:
        made = fit(log, model := Model(), epochs=1, enable_checkpointing=False)
        made.save_checkpoint("weights.ckpt", weights_only=True)
        made.save_checkpoint(filepath=Path("end.ckpt"))
        made.save_checkpoint("copy.ckpt")
        assert log.checkpoint_path == os.path.abspath("end.ckpt")
        made.test(model, batches(2))
        made.save_checkpoint("tested.ckpt")
    with manager(resume=True) as log:
        assert log.checkpoint_path == os.path.abspath("end.ckpt")
        made = fit(log, Model(attempt=2), path=log.checkpoint_path, enable_checkpointing=False)
    made.save_checkpoint("after_the_run.ckpt")
    assert curves(log)[1] == [1] * 6 + [2] * 18


def test_a_checkpoint_that_was_only_saved_to_be_uploaded_is_passed_over(kill):
    def upload(trainer, *_):
        trainer.save_checkpoint("upload.ckpt")
        os.remove("upload.ckpt")

    def callbacks():
        return LambdaCallback(on_train_epoch_end=upload), ModelCheckpoint(every_n_epochs=3)

    with kill.expected():
        fit(log := manager(), until(kill, log, 26), *callbacks(), epochs=5)
    with pytest.warns(cl.LoggingWarning, match="upload.ckpt is gone"), manager(resume=True) as log:
        fit(log, Model(attempt=2), *callbacks(), path=log.checkpoint_path, epochs=5)
    assert curves(log)[1] == [1] * 18 + [2] * 12
    with manager(resume=True) as log:
        assert Path(log.checkpoint_path).name == "epoch=2-step=18.ckpt"


class Tunable(Model):
    batch_size = 4

    def train_dataloader(self):
        return torch.utils.data.DataLoader(POINTS, batch_size=self.batch_size)

    def val_dataloader(self):
        return batches(2)


def test_the_tuners_searches_neither_log_nor_move_the_run(kill):
    def tuned_fit(log, model):
        logger = LightningLogger(log)
        made = trainer(logger, logger.callback)
        hook, model.hook = model.hook, lambda _: None
        Tuner(made).lr_find(model, num_training=3, update_attr=False)
        Tuner(made).scale_batch_size(model, init_val=4, max_trials=1)
        model.batch_size, model.hook = 4, hook
        trainer(logger).fit(model, ckpt_path=log.checkpoint_path)

    with kill.expected():
        log = manager()
        tuned_fit(log, Tunable(hook=until(kill, log, 16).hook))
    with manager(resume=True) as log:
        tuned_fit(log, Tunable(attempt=2))
    assert curves(log)[1] == [1] * 12 + [2] * 12


@pytest.mark.parametrize("given", [False, True])
def test_a_finder_that_makes_a_resumed_fit_count_from_zero_takes_the_logs_along(given):
    with manager() as log:
        fit(log, epochs=1)
    with manager(resume=True) as log:
        logger = LightningLogger(log)
        finder = LearningRateFinder(num_training_steps=3, update_attr=False)
        made = trainer(logger, finder, *[logger.callback] * given, epochs=2)
        made.fit(Tunable(attempt=2), ckpt_path=log.checkpoint_path)
    assert curves(log)[1] == [2] * 12


class Configurable(Tunable):
    number = 0

    def __init__(self, lr: float = 0.05):
        super().__init__(lr, self.number)


def test_lightningcli_resumes_and_keeps_each_launchs_config(monkeypatch):
    """With the manual's config file."""
    manual = (support.ROOT / "docs/trainers.md").read_text().partition("### LightningCLI")[2]
    config = support.write("fit.yaml", manual.partition("```yaml")[2].partition("```")[0])
    for epochs in (1, 2, 3):
        options = ["--trainer.log_every_n_steps=1", f"--trainer.max_epochs={epochs}"]
        monkeypatch.setattr("sys.argv", ["main.py", "fit", f"--config={config}", *options])
        monkeypatch.setattr(Configurable, "number", epochs)
        log = LightningCLI(Configurable, seed_everything_default=False).trainer.logger.manager
        log.close()
    assert curves(log)[1] == [1] * 6 + [2] * 6 + [3] * 6
    for epochs, name in enumerate(("config.yaml", "config.2.yaml", "config.3.yaml"), 1):
        assert f"max_epochs: {epochs}\n" in (log.run_dir / name).read_text()


@pytest.mark.parametrize("interval", [1, 4])
def test_fabric_counts_the_calls_without_a_step_also_across_a_resume(interval):
    def loop(until):
        log = manager(resume=True, interval=interval)
        fabric = lightning.Fabric(accelerator="cpu", loggers=LightningLogger(log))
        fabric.logger.log_graph(fabric.setup(Model()).module)
        for call in range(log.restore_data()[1], until):
            fabric.log("call", call)
            if call == 6:
                log.save_data(1, call + 1, 0)
        return log

    support.crash(loop(10))
    (log := loop(14)).close()
    assert support.points(log.run_dir, "csv") == {"call": [(n, n) for n in range(0, 14, interval)]}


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
@pytest.mark.warm("trainers")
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


def test_a_job_of_a_sweep_that_had_stopped_early_does_not_train_again():
    def launch(attempt):
        job = Job(sweep={"id": str(attempt), "dir": "", "job": 0})
        with support.manager("csv", resume=True, _job=job) as log:
            stop = EarlyStopping("val_loss", min_delta=100, patience=1)
            made, model = trainer(LightningLogger(log), stop, epochs=9), Model(attempt=attempt)
            made.fit(model, batches(2), batches(1), ckpt_path=log.checkpoint_path)
            made.test(model, batches(1), verbose=False)
        return made.global_step, support.points(log.run_dir)

    first = launch(1)
    assert first[0] == 4 and launch(2) == first


def worsening():
    """`val_loss` falls, so this keeps the first epoch's checkpoint."""
    return ModelCheckpoint(monitor="val_loss", mode="max")


def saved_step(log):
    return torch.load(log.checkpoint_path)["global_step"]


@pytest.mark.parametrize("stops_early", [True, False])
def test_a_finished_job_that_has_only_saved_its_best_does_not_train_again(stops_early):
    def launch(attempt):
        job, trained = Job(sweep={"id": str(attempt), "dir": "", "job": 0}), []
        with support.manager("csv", resume=True, _job=job) as log:
            stops = [EarlyStopping("val_loss", mode="max", patience=2)] * stops_early
            model, epochs = Model(lr=0.005, hook=trained.append), 9 if stops_early else 3
            made = fit(log, model, worsening(), *stops, path=log.checkpoint_path, epochs=epochs)
            made.test(model, batches(1), ckpt_path="best", verbose=False)
        return len(trained), support.points(log.run_dir)

    steps, points = launch(1)
    assert steps == 18 and launch(2) == (0, points)


@pytest.mark.parametrize("saving", [{}, {"save_last": True, "save_top_k": 0}], ids=["epoch", "end"])
def test_a_fit_that_is_killed_after_its_early_stop_does_not_train_again(saving):
    def launch(log):
        callbacks = EarlyStopping("val_loss", min_delta=100, patience=1), ModelCheckpoint(**saving)
        return fit(log, Model(), *callbacks, path=log.checkpoint_path, epochs=9).global_step

    log = manager()
    assert launch(log) == 12
    support.crash(log)
    with manager(resume=True) as log:
        assert launch(log) == 12
    with manager(resume=True) as log:  # now that it has finished, this asks for more
        assert launch(log) == 18


def test_the_end_of_a_fit_is_not_taken_for_a_checkpoint():
    with manager() as log:
        fit(log, Model(lr=0.005), worsening(), epochs=3)
    run = shutil.copytree(log.run_dir, "copy", copy_function=shutil.copy)  # with new times
    for way in ("append_to", "fork_from"):
        for epoch in (None, 1):
            with manager(**{way: run}, resume_epoch=epoch) as later:
                assert (later.restore_data(), saved_step(later)) == ((1, 6, 6), 6)
        with pytest.raises(cl.ConfigError, match=r"no checkpoint at that epoch. It has: 1$"):
            manager(**{way: run}, resume_epoch=3).restore_data()
    shown = support.python("-c", "from composable_logs.cli import main; main()", "show", run)
    assert shown.stdout.count(".ckpt") == 1


@pytest.mark.parametrize("way", ["append_to", "fork_from", "resume"])
def test_an_epochs_own_file_is_preferred_to_last_ckpt(way):
    with manager() as log:
        fit(log, Model(), ModelCheckpoint(save_last=True, save_top_k=-1), epochs=3)
    with manager(**{way: log.run_dir}, resume_epoch=2) as later:
        assert (later.restore_data(), saved_step(later)) == ((2, 12, 12), 12)


def test_a_resume_at_an_epoch_that_was_written_over_says_so():
    with manager() as log:
        fit(log, Model(), ModelCheckpoint(save_last=True), epochs=3)
    with pytest.warns(cl.LoggingWarning, match=r"last\.ckpt has been written over since epoch 2"):
        manager(resume=True, resume_epoch=2).restore_data()
    with pytest.raises(cl.ConfigError, match=r"one that is kept: 3$"):
        manager(fork_from=log.run_dir, resume_epoch=2).restore_data()


@pytest.mark.parametrize("way", ["fork_from", "resume"])
def test_going_on_from_an_older_epoch_beside_last_ckpt_is_exact_through_a_kill(way, kill):
    def saving():
        return ModelCheckpoint(save_last=True, save_top_k=-1)

    with manager() as log:
        fit(log, Model(), saving())
    later = manager(**{way: log.run_dir}, resume_epoch=2)
    path = later.checkpoint_path
    with kill.expected():
        fit(later, until(kill, later, 14), saving(), path=path)
    with manager(resume=later.run_dir) as later:
        assert saved_step(later) == 12
        fit(later, Model(), saving(), path=later.checkpoint_path)
    assert curves(later)[0] == unbroken()


def test_a_subclass_that_overrides_mark_checkpoint_hears_of_the_end_of_a_fit():
    class Listening(cl.LoggerManager):
        def mark_checkpoint(self, epoch, *rest, **options):
            epochs.append(epoch)
            super().mark_checkpoint(epoch, *rest, **options)

    epochs = []
    with Listening([cl.CsvLogger()]) as log:
        trainer(LightningLogger(log), enable_checkpointing=False).fit(Model(), batches(2))
    assert epochs == [4]

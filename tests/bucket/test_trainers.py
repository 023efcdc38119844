"""Real trainers lose their machine, and end as if they had not."""

import signal
import time

import pytest
import support
import torch
from integrations import test_lightning, test_transformers
from integrations.test_examples import EXACT, EXAMPLES, KILLER, PRESET, SHORT, in_this_process
from lightning.pytorch.callbacks import ModelCheckpoint
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback

import composable_logs as cl
from composable_logs.integrations.sb3 import SB3Checkpoint
from composable_logs.integrations.torch import Checkpointer


@pytest.mark.parametrize("name", SHORT)
@pytest.mark.warm("trainers")
def test_an_example_goes_on_from_another_disk(cloud, tmp_path, name):
    overrides, series, at = SHORT[name]
    support.write(tmp_path / "team/preset/lab.yaml", PRESET)
    killer = KILLER.replace("os.kill(", '__import__("time").sleep(3), os.kill(')
    env = {"PYTHONPATH": str(support.write(tmp_path / "team/killer.py", killer).parent)}
    command = [EXAMPLES / name / "train.py", "-cd", tmp_path / "team", "preset=lab", *overrides]
    command += [f"logging.root_dir={cloud.root}", "logging.stale_secs=1", "logging.run_name=run"]
    killed = support.python(*command, env={**env, "KILL_AT": str(at)}, check=False)
    assert killed.returncode == -signal.SIGKILL, killed.stderr[-3000:]
    cloud.wipe()
    cloud.on("second")
    relaunched = time.time()
    support.python(*command, env=env)

    in_this_process(name, "logger=[csv]", "logging.train_interval=10")
    whole, found = (support.points(run)[series] for run in (support.only_run(), cloud.address()))
    assert [step for step, _ in found] == [step for step, _ in whole]
    assert name not in EXACT or found == whole
    assert cl.load_run(cloud.address()).metrics.wall_time.min() < relaunched


@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightning_finds_a_best_checkpoint_that_an_earlier_machine_saved(cloud):
    for epochs in (2, 4):
        cloud.wipe()
        with cloud.manager("csv") as log:
            worst = ModelCheckpoint(monitor="val_loss_epoch", mode="max", save_last=True)
            latest = ModelCheckpoint(filename="latest-{epoch}")
            path = log.checkpoint_path
            made = test_lightning.fit(log, None, worst, latest, path=path, epochs=epochs)
            made.test(dataloaders=test_lightning.batches(1), ckpt_path="best")
    assert "epoch=0" in worst.best_model_path


@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightning_may_choose_another_checkpoint_than_the_newest(cloud):
    for epochs in (2, 3):
        cloud.wipe()
        with cloud.manager("csv") as log:
            savers = ModelCheckpoint(save_last=True), ModelCheckpoint(filename="other", mode="max")
            model = test_lightning.Model(attempt=epochs)
            test_lightning.fit(log, model, *savers, path="last", epochs=epochs)
    assert test_lightning.curves(log)[1] == [2] * 12 + [3] * 6


def test_transformers_loads_a_best_checkpoint_that_an_earlier_machine_saved(cloud):
    options = {"save_strategy": "epoch", "load_best_model_at_end": True, "greater_is_better": True}
    with cloud.manager("csv") as log:
        test_transformers.trainer(log, **options).train()
    cloud.wipe()
    cloud.on("one with other paths")
    with cloud.manager("csv") as log:
        made = test_transformers.trainer(log, **options)
        made.args.num_train_epochs = 3
        made.train(resume_from_checkpoint=True)
        assert made.state.best_model_checkpoint.endswith("checkpoint-6")
        assert made.evaluate()["eval_loss"] == pytest.approx(made.state.best_metric)


def test_the_checkpointers_best_is_kept_and_fetched(cloud):
    for epochs in (range(1, 4), range(4, 7)):
        cloud.wipe()
        with cloud.manager("csv") as log:
            model = torch.nn.Linear(1, 1)
            saver = Checkpointer(log, {"model": model}, keep=2, best="score", mode="min")
            saver.restore()
            for epoch in epochs:
                log.log({"score": epoch}, epoch)
                saver.save(epoch, epoch, epoch)
            assert torch.load(saver.best_path, weights_only=False)
    assert [name[:6] for name in cloud.checkpoints()] == ["epoch1", "epoch5", "epoch6"]


def test_a_best_model_that_no_mark_names_is_warned_of(cloud):
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=8, batch_size=8, device="cpu")
    with cloud.manager("csv") as log, pytest.warns(cl.LoggingWarning, match="not sent.*best="):
        evaluation = EvalCallback(model.get_env(), best_model_save_path=log.run_dir)
        model.learn(8, [evaluation, SB3Checkpoint(log)])

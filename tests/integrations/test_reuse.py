"""Forking, appending and keeping the best checkpoint, under each trainer's helper."""

import runpy
import shutil
import warnings
from pathlib import Path

import hydra
import lightning
import pytest
import support
import torch
import transformers
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

import composable_logs as cl
from composable_logs.integrations.d3rlpy import restore
from composable_logs.integrations.lightning import LightningLogger
from composable_logs.integrations.sb3 import SB3Checkpoint, SB3Writer
from composable_logs.integrations.torch import Checkpointer
from composable_logs.integrations.transformers import TransformersCallback

EXAMPLES = support.ROOT / "examples"
SHORT = {
    "torch_loop": ([], "train/loss"),
    "tianshou_dqn": (
        ["steps_per_epoch=100", "logging.update_interval=1"],
        "training/n_collected_steps",
    ),
    "d3rlpy_dqn": (["steps_per_epoch=10"], "loss"),
    "lightning_classifier": ([], "train/loss"),
    "sb3_ppo": (["steps_per_epoch=64"], "time/fps"),
    "transformers_lm": ([], "train/loss"),
}
EXACT = ("torch_loop", "lightning_classifier", "transformers_lm")


def example(name, root, *overrides):
    """Returns the run, and our warnings."""
    common = "logger=[csv,tensorboard]", "logging.train_interval=10", f"logging.root_dir={root}"
    with hydra.initialize_config_dir(str(EXAMPLES / name), version_base="1.3"):
        config = hydra.compose("config", [*SHORT[name][0], *common, *overrides])
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        runpy.run_path(str(EXAMPLES / name / "train.py"))["main"](config)
    ours = [str(one.message) for one in told if one.category is cl.LoggingWarning]
    return support.only_run(root), ours


@pytest.mark.parametrize("name", SHORT)
def test_each_example_forks_and_never_uses_an_old_rate_in_silence(name):
    series = SHORT[name][1]
    parent, _ = example(name, "parent", "epochs=3")
    before, had = support.snapshot(parent), support.points(parent)[series]
    fork = f"logging.fork_from={parent}", "logging.resume_epoch=2", "epochs=3"
    if name == "lightning_classifier":  # it keeps only its last checkpoint
        fork = f"logging.fork_from={parent}", "epochs=4"
    same, told = example(name, "same", *fork)
    assert not told and support.snapshot(parent) == before
    _, told = example(name, "slower", *fork, "lr=0.00001")
    assert len(told) == (name not in ("torch_loop", "sb3_ppo")), told
    assert all("lr is 1e-05 in the params" in text or "with lr=1e-05" in text for text in told)
    shutil.rmtree(parent)
    whole = support.points(example(name, "whole", fork[-1])[0])[series]
    found = support.points(same, "csv")[series]
    assert [step for step, _ in found] == [step for step, _ in whole]
    assert found[: len(had) // 2] == had[: len(had) // 2] and (name not in EXACT or found == whole)
    assert len(support.tensorboard_points(same / "tensorboard")[series]) == len(whole)


def unchanged_but_for(run, before, added):
    found = support.points(run, "csv")
    assert repr({k: held[: len(before[k])] for k, held in found.items() if k in before}) == repr(
        before
    )
    assert cl.load_run(run).status == "finished"
    return [step for step, _ in found[added][len(before.get(added, ())) :]]


def test_lightnings_evaluation_lands_at_its_checkpoints_step():
    run, _ = example("lightning_classifier", "logs", "epochs=2")
    before, code = (
        support.points(run, "csv"),
        runpy.run_path(str(EXAMPLES / "lightning_classifier/train.py")),
    )
    params, data = cl.load_run(run).params, code["ring"](64, seed=5)
    with cl.LoggerManager(append_to=run) as log:
        trainer = lightning.Trainer(
            logger=LightningLogger(log), enable_progress_bar=False, max_epochs=9
        )
        trainer.validate(code["Classifier"](0.5), data, ckpt_path=log.checkpoint_path)
        trainer.test(code["Classifier"].load_from_checkpoint(log.checkpoint_path), data)
        with pytest.raises(cl.LoggingError, match="the trainer has begun to train"):
            trainer.fit(code["Classifier"](0.5), data)
    last = before["val/accuracy"][-1][0]
    assert unchanged_but_for(run, before, "val/accuracy") == [last]
    assert unchanged_but_for(run, before, "test/accuracy") == [last]
    assert cl.load_run(run).params == params


def test_the_evaluation_of_transformers_lands_at_its_checkpoints_step():
    run, _ = example("transformers_lm", "logs", "epochs=2")
    before, code = (
        support.points(run, "csv"),
        runpy.run_path(str(EXAMPLES / "transformers_lm/train.py")),
    )
    with cl.LoggerManager(append_to=run) as log:
        model = transformers.GPT2LMHeadModel.from_pretrained(run / "checkpoints/checkpoint-32")
        args = transformers.TrainingArguments("scratch", use_cpu=True, report_to="none")
        trainer = transformers.Trainer(model, args, callbacks=[TransformersCallback(log)])
        trainer.evaluate(code["sequences"](64, seed=2))
    assert unchanged_but_for(run, before, "eval/loss") == [32]
    losses = support.points(run)["eval/loss"]
    assert losses[-1][1] == pytest.approx(losses[0][1], rel=1e-4)


def test_d3rlpy_and_sb3_load_a_checkpoint_and_add_to_its_step():
    run, _ = example("d3rlpy_dqn", "d3rlpy", "epochs=2")
    before = support.points(run, "csv")
    with cl.LoggerManager(append_to=run, resume_epoch=1) as log:
        algo, step = restore(log)
        log.log({"action": algo.predict(torch.zeros(1, 4).numpy())}, step)
    assert unchanged_but_for(run, before, "action") == [10]
    run, _ = example("sb3_ppo", "sb3", "epochs=2")
    before = support.points(run, "csv")
    with cl.LoggerManager(append_to=run, resume_epoch=1) as log:
        model = PPO.load(log.checkpoint_path, device="cpu")
        logger = Logger(None, [SB3Writer(log)])
        logger.record("eval/reward", 9)
        logger.dump(model.num_timesteps)
    assert unchanged_but_for(run, before, "eval/reward") == [64]


def epochs_kept(run):
    return sorted(int(path.name[5:].partition("_")[0]) for path in run.glob("checkpoints/*"))


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(("mode", "best"), [("max", 2), ("min", 4)])
@pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")
def test_the_best_checkpoint_stays_across_resumes(mode, best, late):
    values = [[5], [8, 10], [float("nan")], [1], [9], [4, 12], [3], [3], [3]]

    def train(until):
        log = support.manager("csv", resume=True, test_interval=0)
        checkpoints = Checkpointer(log, {}, keep=2, best="test/score", mode=mode)
        for epoch in range(checkpoints.restore()[0] + 1, until + 1):
            if late:
                checkpoints.save(epoch, 10 * epoch, 0)
            for value in values[epoch - 1]:
                log.log_test_data({"score": value}, 10 * epoch)
            if not late:
                checkpoints.save(epoch, 10 * epoch, 0)
        return log, checkpoints

    for until in (3, 5):
        log, _ = train(until)
        log.log_test_data({"score": 100 if mode == "max" else -100}, 10 * until + 5)  # abandoned
        support.crash(log)
    log, checkpoints = train(9)
    assert epochs_kept(log.run_dir) == [best, 8, 9]
    assert Path(checkpoints.best_path).name.startswith(f"epoch{best}_")
    log.close()
    for key in ("append_to", "fork_from", "resume"):
        with support.manager("csv", resume_epoch="best", **{key: log.run_dir}) as again:
            assert Checkpointer(again, {}).restore()[0] == best


def test_a_resume_with_no_metric_keeps_the_best_and_one_with_another_says_so():
    def train(until, **best):
        with support.manager("csv", resume=True) as log:
            checkpoints = Checkpointer(log, {}, keep=2, **best)
            for epoch in range(checkpoints.restore()[0] + 1, until + 1):
                log.log({"score": -abs(epoch - 2)}, epoch)
                checkpoints.save(epoch, 0, 0)
        return log.run_dir

    train(5, best="score")
    run = train(7)
    assert epochs_kept(run) == [2, 6, 7]
    with pytest.warns(cl.LoggingWarning, match="the max score is no longer kept"):
        assert epochs_kept(train(8, best="score", mode="min")) == [7, 8]
    next(run.glob("checkpoints/epoch8_*")).unlink()
    with pytest.warns(cl.LoggingWarning, match="of epoch 8, is gone"):
        assert cl.LoggerManager(append_to=run, resume_epoch="best").restore_data()[0] == 7


def test_a_rate_that_only_the_trainer_knows_is_checked_too():
    code = runpy.run_path(str(EXAMPLES / "lightning_classifier/train.py"))

    def fit(lr, epochs, **options):
        with support.manager("csv", **options) as log:
            trainer = lightning.Trainer(logger=LightningLogger(log), max_epochs=epochs)
            trainer.fit(code["Classifier"](lr), code["ring"](64, 1), ckpt_path=log.checkpoint_path)
        return log.run_dir

    parent = fit(0.1, 1)
    with pytest.warns(cl.LoggingWarning, match="lr is 0.001 in the params"):
        fit(0.001, 2, fork_from=parent)


def test_a_mistyped_metric_is_named_before_checkpoints_are_deleted():
    with support.manager("csv") as log:
        checkpoints = Checkpointer(log, {}, keep=2, best="test/scor")
        for epoch in (1, 2):
            log.log_test_data({"score": epoch}, epoch)
            checkpoints.save(epoch, epoch, 0)
        with pytest.warns(cl.LoggingWarning, match="Did you mean test/score"):
            checkpoints.save(3, 3, 0)
        assert checkpoints.best_path is None
        with pytest.raises(cl.ConfigError, match="mode must be one of max, min"):
            Checkpointer(log, {}, best="test/score", mode="highest")


def test_a_script_that_appends_writes_and_deletes_no_checkpoint():
    with support.manager("csv") as log:
        Checkpointer(log, {}).save(1, 0, 0)
    script = cl.LoggerManager([cl.CsvLogger()], append_to=log.run_dir)
    with script, pytest.raises(cl.LoggingError, match="save_data is an error"):
        Checkpointer(script, {}).write(2, 0, 0)
    assert epochs_kept(log.run_dir) == [1]


def test_sb3_keeps_the_best_across_a_resume():
    from stable_baselines3.common.callbacks import BaseCallback

    class Score(BaseCallback):
        def _on_step(self):
            self.logger.record("score", -abs(self.num_timesteps - 128))
            return True

    for total in (192, 448):
        with support.manager("csv", resume=True) as log:
            fresh = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, device="cpu")
            path = log.checkpoint_path
            model = PPO.load(path, fresh.env, device="cpu") if path else fresh
            model.set_logger(Logger(None, [SB3Writer(log)]))
            saver = SB3Checkpoint(log, every=64, keep=2, best="score")
            model.learn(total - model.num_timesteps, [Score(), saver], reset_num_timesteps=False)
            assert PPO.load(saver.best_path).num_timesteps == 128
    assert epochs_kept(log.run_dir) == [2, 6, 7]


def test_sb3s_best_is_the_very_policy_that_was_evaluated():
    import gymnasium as gym
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.monitor import Monitor

    with support.manager("csv") as log:
        model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, seed=0, device="cpu")
        model.set_logger(Logger(None, [SB3Writer(log)]))
        evaluation = EvalCallback(
            Monitor(gym.make("CartPole-v1")), eval_freq=96, best_model_save_path="theirs", verbose=0
        )
        saver = SB3Checkpoint(log, every=64, keep=2, best="eval/mean_reward")
        model.learn(512, [evaluation, saver])
        ours, theirs = (PPO.load(path).policy for path in (saver.best_path, "theirs/best_model"))
    assert ours.parameters_to_vector().tolist() == theirs.parameters_to_vector().tolist()


@pytest.mark.warm("trainers")
def test_tianshous_optimiser_is_found_inside_its_algorithm():
    source = (EXAMPLES / "tianshou_dqn/train.py").read_text()
    parent, _ = example("tianshou_dqn", "parent", "epochs=1")
    script = support.write("train.py", source.replace(".restore()", ".restore(keep_settings=True)"))
    shutil.copy(EXAMPLES / "tianshou_dqn/config.yaml", ".")
    support.python(
        script, f"logging.fork_from={parent}", "lr=1e-5", "epochs=2", "steps_per_epoch=100"
    )
    state = torch.load(next(support.only_run().glob("checkpoints/epoch2_*")))["objects"]["dqn"]
    assert state["_optimizers"][0]["param_groups"][0]["lr"] == 1e-5


def objects(lr, scheduled):
    model = torch.nn.Linear(1, 1)
    made = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), lr, momentum=0.9)}
    if scheduled:
        made["scheduler"] = torch.optim.lr_scheduler.LambdaLR(made["optimizer"], lambda n: 0.5**n)
    return made


def step(made):
    made["model"](torch.ones(1)).backward()
    for name in list(made)[1:]:
        made[name].step()
    return made["optimizer"].param_groups[0]["lr"]


@pytest.mark.parametrize("scheduled", [False, True])
@pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")
def test_a_branch_with_a_new_rate_is_warned_and_has_two_ways_to_use_it(scheduled):
    def branch(lr, **options):
        with support.manager("csv", fork_from=parent.run_dir, root_dir="forks") as log:
            made = objects(lr, scheduled)
            Checkpointer(log, made).restore(**options)
            assert made["model"].weight == first["model"].weight
            return bool(made["optimizer"].state), step(made)

    with support.manager("csv") as parent:
        checkpoints = Checkpointer(parent, first := objects(1.0, scheduled))
        step(first)
        checkpoints.save(1, 0, 0)
    decay = 0.5 if scheduled else 1
    assert branch(1.0) == (True, decay**2)
    with pytest.warns(cl.LoggingWarning, match="built with lr=0.25, and goes on with .* 1.0"):
        assert branch(0.25) == (True, decay**2)
    assert branch(0.25, keep_settings=True) == (True, 0.25 * decay**2)
    assert branch(0.25, only=["model"]) == (False, 0.25 * decay)
    with pytest.raises(cl.ConfigError, match="Did you mean model"):
        branch(0.25, only=["modle"])


@pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")
def test_a_rate_that_the_loop_has_moved_is_no_change_of_settings():
    for _ in range(2):
        with support.manager("csv", resume=True) as log:
            checkpoints = Checkpointer(log, made := objects(1.0, False))
            epoch = checkpoints.restore(keep_settings=True)[0]
            made["optimizer"].param_groups[0]["lr"] /= 2
            checkpoints.save(epoch + 1, 0, 0)
    assert step(made) == 0.25

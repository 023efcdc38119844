import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pytest
import support
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common import logger as sb3
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    EvalCallback,
    StopTrainingOnNoModelImprovement,
)
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import composable_logs as cl
from composable_logs.integrations.sb3 import SB3Checkpoint, SB3Writer, restore_normalization

ROLLOUTS = list(range(64, 385, 64))


class Attempt(BaseCallback):
    def __init__(self, number, hook=lambda steps: None):
        super().__init__()
        self.number, self.hook = number, hook

    def _on_step(self):
        self.hook(self.num_timesteps)
        self.logger.record("attempt", self.number)
        return True


def ppo(path=None):
    if path:
        return PPO.load(path, gym.make("CartPole-v1"), device="cpu")
    return PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=0, device="cpu")


def learn(log, model, *callbacks, until=384, **options):
    model.set_logger(sb3.Logger(None, [SB3Writer(log)]))
    callbacks = [*callbacks, SB3Checkpoint(log, every=128, **options)]
    model.learn(until - model.num_timesteps, callbacks, reset_num_timesteps=False)
    return model


def killed_at(kill, timestep, *callbacks):
    log = support.manager()
    with kill.expected():
        learn(log, ppo(), Attempt(1, lambda steps: steps == timestep and kill(log)), *callbacks)


def attempts(log, source=None):
    found = support.points(log.run_dir, source)["attempt"]
    assert [step for step, _ in found] == ROLLOUTS
    return [value for _, value in found]


def test_ppo_gives_the_series_of_sb3s_own_writer():
    model, stock = ppo(), sb3.TensorBoardOutputFormat("stock")
    evaluation = EvalCallback(Monitor(gym.make("CartPole-v1")), n_eval_episodes=1, eval_freq=128)
    with support.manager("tensorboard") as log:
        model.set_logger(sb3.Logger(None, [stock, SB3Writer(log)]))
        model.learn(384, evaluation)
        model.logger.close()
        assert cl.load_run(log.run_dir).status == "running"
    theirs = support.tensorboard_points("stock")
    assert {"train/loss", "rollout/ep_rew_mean", "time/fps", "eval/mean_reward"} < theirs.keys()
    assert support.tensorboard_points(log.run_dir / "tensorboard") == theirs


def test_a_killed_training_has_the_steps_of_an_unbroken_one(kill, steps):
    with support.manager("csv", root_dir="whole") as whole:
        learn(whole, ppo(), Attempt(1))
    killed_at(kill, 350)
    with support.manager(resume=True) as log:
        learn(log, ppo(log.checkpoint_path), Attempt(2))
    expected = support.points(whole.run_dir)
    for source in support.STORES:
        assert attempts(log, source) == [1, 1, 1, 1, 2, 2]
        assert steps(support.points(log.run_dir, source)) == steps(expected)
    # The update before the checkpoint is dumped only after it.
    assert support.points(log.run_dir)["train/loss"][:4] == expected["train/loss"][:4]


def test_the_logs_follow_a_model_that_sb3_saved_itself(kill):
    killed_at(kill, 350, CheckpointCallback(200, "own"))
    with support.manager(resume=True) as log:
        learn(log, ppo("own/rl_model_200_steps.zip"), Attempt(2), until=264)
    assert support.points(log.run_dir)["attempt"] == [(64, 1), (128, 1), (192, 1), (264, 2)]


def test_a_resumed_run_with_a_new_model_starts_from_zero(kill):
    killed_at(kill, 350)
    with support.manager(resume=True) as log:
        learn(log, ppo(), Attempt(2))
    assert attempts(log) == [2] * 6


def test_a_second_learn_adds_to_the_first():
    with support.manager("csv") as log:
        model = learn(log, ppo(), Attempt(1), until=192)
        log.log({"between": 1}, 1000)
        learn(log, model, Attempt(2))
    assert attempts(log) == [1, 1, 1, 2, 2, 2]
    assert support.points(log.run_dir)["between"] == [(1000, 1)]


def evaluation(rewards, **options):
    """Evaluates every 50 steps, and the result is `rewards[timestep]`, or else 0."""

    class Scripted(gym.Wrapper):
        def step(self, action):
            return self.env.step(action)[0], rewards.get(made.num_timesteps, 0), True, False, {}

    env = Monitor(Scripted(gym.make("CartPole-v1")))
    options = {"best_model_save_path": "best", "log_path": "best", "verbose": 0, **options}
    return (made := EvalCallback(env, n_eval_episodes=1, eval_freq=50, **options))


@pytest.mark.parametrize(("best", "killed"), [(100, 350), (300, 350), (50, 90)])
def test_a_worse_model_does_not_replace_the_best_even_one_past_the_checkpoint(kill, best, killed):
    killed_at(kill, killed, evaluation({best: 9}))
    with support.manager(resume=True) as log:
        learn(log, ppo(log.checkpoint_path), evaluation({350: 8}))
    assert PPO.load("best/best_model").num_timesteps == best
    logged = [step for step, _ in support.points(log.run_dir)["eval/mean_reward"]]
    assert logged == list(np.load("best/evaluations.npz")["timesteps"]) == list(range(50, 384, 50))


@pytest.mark.parametrize("left", ["nothing", "a torn file", "another run's"])
def test_with_no_best_model_of_this_run_one_is_written(kill, left):
    killed_at(kill, 350, evaluation({100: 9}))
    if left == "a torn file":
        support.write("best/best_model.zip", "PK")
    with support.manager(resume=left != "another run's") as log:
        folder = "new" if left == "nothing" else "best"
        learn(log, ppo(log.checkpoint_path), evaluation({350: 8}, best_model_save_path=folder))
    assert PPO.load(f"{folder}/best_model").num_timesteps == 350


def test_patience_and_the_schedule_go_on_from_a_model_that_sb3_saved(kill):
    def impatient():
        stop = StopTrainingOnNoModelImprovement(3)
        return evaluation({50: 9}, callback_after_eval=stop, best_model_save_path=None)

    killed_at(kill, 200, CheckpointCallback(170, "own"), impatient())
    with support.manager(resume=True) as log:
        assert learn(log, ppo("own/rl_model_170_steps.zip"), impatient()).num_timesteps == 250


@pytest.mark.parametrize("stacked", [False, True])
def test_vecnormalize_goes_on_with_its_statistics(stacked):
    def environment():
        env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")]))
        return VecFrameStack(env, 2) if stacked else env

    def statistics(model):
        env = model.get_vec_normalize_env()
        return np.hstack([env.obs_rms.mean, env.obs_rms.var, env.ret_rms.var, env.ret_rms.count])

    class First(BaseCallback):
        def _on_rollout_start(self):
            env = self.model.get_vec_normalize_env()
            scaled = env.normalize_obs(env.get_original_obs())
            assert np.allclose(self.model._last_obs[:, -4:], scaled)
            assert np.allclose(statistics(self.model), statistics(before), atol=0.02)

        def _on_step(self):
            return False

    with support.manager("csv") as log:
        before = learn(log, PPO("MlpPolicy", environment(), n_steps=64, seed=0), until=256)
    with support.manager("csv", resume=True) as log:
        restore_normalization(evaluated := PPO.load(path := log.checkpoint_path, environment()))
        assert (statistics(evaluated) == statistics(before)).all()
        learn(log, PPO.load(path, environment()), First())
    with pytest.raises(cl.LoggingError, match="no saved statistics"):
        restore_normalization(before)
    if not stacked:
        with pytest.warns(cl.LoggingWarning, match="environment now has none"):
            restore_normalization(ppo(path))


def test_an_off_policy_checkpoint_can_include_the_replay_buffer():
    with support.manager("csv") as log:
        model = DQN("MlpPolicy", "CartPole-v1", buffer_size=500, seed=0, device="cpu")
        learn(log, model, until=300, include=["replay_buffer"], keep=2)
    assert DQN.load(log.checkpoint_path).replay_buffer.size() == 300
    kept = sorted(path.name.split("_")[1] for path in (log.run_dir / "checkpoints").iterdir())
    assert kept == ["step256", "step300"]


@pytest.mark.parametrize(
    ("like", "kept"), [("tensorboard", {"a", "c"}), ("csv", {"a", "b"}), (None, {"a", "b", "c"})]
)
def test_exclusions(like, kept):
    with support.manager("csv") as log:
        logger = sb3.Logger(None, [SB3Writer(log, like=like)])
        excluded = {"a": None, "b": "tensorboard", "c": ("stdout", "csv"), "d": "composable_logs"}
        for key, exclude in excluded.items():
            logger.record(key, 1, exclude)
        logger.dump(1)
    assert support.points(log.run_dir).keys() == kept


def test_sb3s_media_become_ours():
    figure = plt.figure()
    with support.manager("tensorboard") as log:
        logger = sb3.Logger(None, [SB3Writer(log)])
        logger.record("frame", sb3.Image(torch.rand(3, 5, 4), "CHW"))
        logger.record("plot", sb3.Figure(figure, close=True))
        logger.record("actions", np.arange(7))
        logger.record("note", "hello")
        logger.record("hparams", sb3.HParam({"gamma": 0.9}, {"reward": 0}))
        logger.record("clip", sb3.Video(torch.rand(1, 2, 3, 6, 4), fps=1))
        logger.dump(3)
    events = support.accumulator(log.run_dir / "tensorboard")
    (frame,) = events.Images("frame")
    assert (frame.step, frame.height, frame.width) == (3, 5, 4)
    (clip,) = events.Images("clip")
    assert (clip.height, clip.width, clip.encoded_image_string[:3]) == (6, 4, b"GIF")
    assert events.Images("plot") and not plt.fignum_exists(figure.number)
    assert events.Histograms("actions")[0].histogram_value.num == 7
    assert any(tag.startswith("note") for tag in events.Tags()["tensors"])
    assert cl.load_run(log.run_dir).params == {"gamma": 0.9}

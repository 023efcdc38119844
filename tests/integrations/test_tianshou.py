import pickle
from pathlib import Path

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pytest
import support
import torch
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.evaluation.rliable_evaluation import MultiRunExperimentResult
from tianshou.highlevel.config import OffPolicyTrainingConfig
from tianshou.highlevel.env import EnvFactoryRegistered, VectorEnvType
from tianshou.highlevel.experiment import DQNExperimentBuilder, ExperimentConfig
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils import LazyLogger, TensorboardLogger
from tianshou.utils.net.common import Net
from torch.utils.tensorboard import SummaryWriter

import composable_logs as cl
from composable_logs.config.compose import compose
from composable_logs.integrations.tianshou import TianshouLoggerFactory
from composable_logs.integrations.torch import Checkpointer

INTERVALS = {"train_interval": 30, "update_interval": 4}
#: The stock logger's tags that only repeat the step. `info/update_step` is a metric.
STEP_TAGS = {"training/env_step", "test/env_step", "update/update_step", "info/epoch"}


class Both:
    """Makes each of the trainer's calls on two loggers."""

    def __init__(self, *loggers):
        self.loggers = loggers

    def __getattr__(self, name):
        return lambda *args: [getattr(logger, name)(*args) for logger in self.loggers][-1]


class Stamped:
    """Adds the attempt's number to each payload."""

    def __init__(self, log, attempt):
        self.log, self.attempt = log, attempt

    def __getattr__(self, name):
        call = getattr(self.log, name)
        if name.startswith("log_"):
            return lambda data, step: call({**data, "attempt": self.attempt}, step)
        return call


def train(logger, log=None, epochs=3, **params):
    np.random.seed(0), torch.manual_seed(0)
    net, actions = Net(state_shape=4, action_shape=2, hidden_sizes=[8]), gym.spaces.Discrete(2)
    policy = DiscreteQLearningPolicy(model=net, action_space=actions, eps_training=0.5)
    dqn = DQN(policy=policy, optim=AdamOptimizerFactory(), target_update_freq=5)
    envs = [DummyVectorEnv([lambda: gym.make("CartPole-v1")] * 2) for _ in range(2)]
    if log:
        checkpoints = Checkpointer(log, {"dqn": dqn})
        checkpoints.restore()
        params |= {"save_checkpoint_fn": checkpoints.write, "resume_from_log": True}
    dqn.run_training(
        OffPolicyTrainerParams(
            training_collector=Collector(dqn, envs[0], VectorReplayBuffer(1000, 2)),
            test_collector=Collector(dqn, envs[1]),
            max_epochs=epochs,
            epoch_num_steps=100,
            collection_step_num_env_steps=10,
            update_step_num_gradient_steps_per_sample=0.2,
            batch_size=8,
            test_step_num_episodes=2,
            logger=logger,
            show_progress=False,
            verbose=False,
            **params,
        )
    )


def metrics(directory):
    points = support.tensorboard_points(directory)
    return {k: v for k, v in points.items() if k not in STEP_TAGS and not k.startswith("save/")}


def test_a_training_gives_the_series_of_tianshous_own_logger():
    stock = TensorboardLogger(SummaryWriter("stock"), training_interval=30, update_interval=4)
    with support.manager("tensorboard", **INTERVALS) as log:
        train(Both(stock, log))
    stock.finalize()
    theirs = metrics("stock")
    wanted = {"training/returns_stat/mean", "test/lens_stat/max", "update/loss", "info/best_reward"}
    assert wanted < theirs.keys()
    assert support.tensorboard_points(log.run_dir / "tensorboard") == theirs


@pytest.mark.parametrize(("at", "checkpoint"), [(70, (0, 0, 0)), (270, (2, 200, 20))])
def test_a_training_killed_in_mid_epoch_has_the_steps_of_an_unbroken_one(kill, at, checkpoint):
    with support.manager("csv", root_dir="whole", **INTERVALS) as whole:
        train(Stamped(whole, 1), whole)
    log = support.manager(**INTERVALS)
    with kill.expected():
        train(Stamped(log, 1), log, training_fn=lambda _, step: step == at and kill(log))
    with support.manager(resume=True, **INTERVALS) as log:
        assert log.restore_data() == checkpoint
        train(Stamped(log, 2), log)
    epoch, env_step, update = checkpoint
    limits = {"training": env_step, "test": env_step, "update": update, "info": epoch}
    unbroken = support.points(whole.run_dir)
    for source in support.STORES:
        points = support.points(log.run_dir, source)
        for scope, limit in limits.items():
            steps = [step for step, _ in unbroken[f"{scope}/attempt"]]
            expected = [(step, 1 if epoch and step <= limit else 2) for step in steps]
            assert len(steps) >= 3 and points[f"{scope}/attempt"] == expected, (source, scope)


def test_tianshous_loggers_are_children_from_yaml():
    support.write(
        "conf/logger/stock.yaml",
        """
        stock:
          _target_: tianshou.utils.TensorboardLogger
          writer: {_target_: torch.utils.tensorboard.SummaryWriter, log_dir: stock}
          training_interval: 30
          update_interval: 4
          save_interval: 1
          on_error: raise
        lazy:
          _target_: tianshou.utils.LazyLogger
        """,
    )
    overrides = [f"logging.{key}={value}" for key, value in INTERVALS.items()]
    with cl.compose_logger("logger=[tensorboard,stock]", *overrides, config_dir="conf") as log:
        train(log, log, epochs=2)
    theirs = metrics("stock")
    del theirs["update/gradient_step"]
    assert theirs == support.tensorboard_points(log.run_dir / "tensorboard")
    with cl.compose_logger("logger=[stock]", config_dir="conf") as log:
        assert log.restore_data() == (2, 200, 20)


def test_stock_children_cause_one_checkpoint_between_them():
    saved = []
    children = [TensorboardLogger(SummaryWriter(name), save_interval=1) for name in "ab"]
    with cl.LoggerManager([*children, LazyLogger()], on_error="raise") as log:
        train(log, epochs=2, save_checkpoint_fn=lambda *at: saved.append(at) or "somewhere")
    assert saved == [(1, 100, 10), (2, 200, 20)]
    assert [child.restore_data() for child in children] == [(2, 200, 20)] * 2


def test_a_figure_is_written_as_tianshous_own_logger_does():
    with support.manager("tensorboard") as log:
        log.write("test/env_step", 5, {"plot": plt.figure()})
    plt.close("all")
    assert support.accumulator(log.run_dir / "tensorboard").Images("test/plot")[0].step == 5


def experiment(factory, seed):
    training = OffPolicyTrainingConfig(
        max_epochs=2,
        epoch_num_steps=40,
        num_training_envs=1,
        num_test_envs=1,
        test_step_num_episodes=1,
        collection_step_num_env_steps=20,
        update_step_num_gradient_steps_per_sample=0.1,
        batch_size=8,
    )
    envs = EnvFactoryRegistered(task="CartPole-v1", venv_type=VectorEnvType.DUMMY)
    config = ExperimentConfig(seed=seed, watch=False, persistence_base_dir="kept", device="cpu")
    builder = DQNExperimentBuilder(envs, config, training).with_name("cartpole")
    return builder.with_logger_factory(factory).build()


def test_the_high_level_api_logs_through_a_pickled_factory_and_reads_it_back():
    factory = TianshouLoggerFactory("preset=cluster", "logging.train_interval=1")
    for seed in (1, 2):
        experiment(pickle.loads(pickle.dumps(factory)), seed).run()
    runs = [cl.load_run(directory) for directory in support.runs()]
    assert sorted((run.params["seed"], run.status) for run in runs) == [
        (1, "finished"),
        (2, "finished"),
    ]
    result = MultiRunExperimentResult.load_from_disk("kept/cartpole")
    assert list(result.test_env_steps_E) == [0, 40, 80]
    rewards = [support.points(run)["test/returns_stat/mean"] for run in support.runs()]
    assert sorted(result.test_episode_returns_RE.tolist()) == sorted(
        [value for _, value in points] for points in rewards
    )


def test_the_factory_takes_a_hydra_apps_logging_node_and_never_resumes():
    config = compose(["logger=[jsonl]", "logging.resume=true", "+lr=0.5"])
    factory = pickle.loads(pickle.dumps(TianshouLoggerFactory.from_config(config.logging)))
    for step in (1, 2):
        with factory.create_logger("kept", "a/b", None) as log:
            log.log({"x": 1}, step)
    assert [cl.load_run(run).params for run in support.runs()] == [{"lr": 0.5}] * 2
    assert Path("kept/run").resolve() == log.run_dir
    assert "jsonl" not in factory.pprints()


@pytest.mark.warm("trainers")
def test_an_experiment_that_tianshou_never_closes_has_failed():
    script = """
        from composable_logs.integrations.tianshou import TianshouLoggerFactory

        for name in ("done", "raised"):
            config = {"experiment_config": {"train": True}}
            log = TianshouLoggerFactory("logger=[csv]").create_logger(name, name, None, config)
            if name == "done":
                log.finalize()
    """
    support.python(support.write("launch.py", script))
    assert [cl.load_run(run).status for run in support.runs()] == ["finished", "failed"]

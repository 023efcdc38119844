"""tianshou's DQN on CartPole. The manager is the trainer's logger, as it is."""

import gymnasium as gym
import hydra
import numpy as np
import torch
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils.net.common import Net

from composable_logs.integrations.torch import Checkpointer


def cartpoles(count, seed):
    envs = DummyVectorEnv([lambda: gym.make("CartPole-v1")] * count)
    envs.seed(seed)
    return envs


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    np.random.seed(cfg.seed)
    torch.manual_seed(cfg.seed)
    policy = DiscreteQLearningPolicy(
        model=Net(state_shape=4, action_shape=2, hidden_sizes=[64, 64]),
        action_space=gym.spaces.Discrete(2, seed=cfg.seed),
        eps_training=0.1,
    )
    dqn = DQN(
        policy=policy,
        optim=AdamOptimizerFactory(lr=cfg.lr),
        gamma=0.95,
        n_step_return_horizon=3,
        target_update_freq=50,
    )
    buffer = VectorReplayBuffer(20_000, 10)

    with hydra.utils.instantiate(cfg.logging) as log:
        checkpoints = Checkpointer(log, {"dqn": dqn})
        checkpoints.restore()  # the replay buffer starts empty again
        dqn.run_training(
            OffPolicyTrainerParams(
                training_collector=Collector(
                    dqn, cartpoles(10, cfg.seed), buffer, exploration_noise=True
                ),
                test_collector=Collector(dqn, cartpoles(5, cfg.seed + 100)),
                max_epochs=cfg.epochs,
                epoch_num_steps=cfg.steps_per_epoch,
                collection_step_num_env_steps=10,
                update_step_num_gradient_steps_per_sample=0.1,
                test_step_num_episodes=5,
                logger=log,
                resume_from_log=True,
                save_checkpoint_fn=checkpoints.write,
                show_progress=False,
                verbose=False,
            )
        )


if __name__ == "__main__":
    main()

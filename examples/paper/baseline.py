"""DQN, logged by Stable-Baselines3 alone. Usage: baseline.py DIRECTORY STEPS SEED..."""

import sys

import gymnasium as gym
from stable_baselines3 import DQN
from stable_baselines3.common.logger import configure

root, steps, *seeds = sys.argv[1:]
for name, limit in {"CartPole-v1": 200, "Acrobot-v1": 500}.items():
    for seed in map(int, seeds):
        env = gym.make(name, max_episode_steps=limit)
        model = DQN(
            "MlpPolicy",
            env,
            learning_rate=2e-3,
            batch_size=64,
            target_update_interval=100,
            seed=seed,
            device="cpu",
        )
        model.set_logger(configure(f"{root}/dqn/{name}/{seed}", ["csv"]))
        model.learn(int(steps), log_interval=1)

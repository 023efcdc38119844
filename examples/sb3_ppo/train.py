"""Stable-Baselines3's PPO on CartPole."""

import gymnasium as gym
import hydra
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from composable_logs.integrations.sb3 import SB3Checkpoint, SB3Writer


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    env = gym.make("CartPole-v1")

    with hydra.utils.instantiate(cfg.logging) as log:
        if log.checkpoint_path:
            model = PPO.load(log.checkpoint_path, env, device="cpu", learning_rate=cfg.lr)
        else:
            model = PPO("MlpPolicy", env, cfg.lr, cfg.steps_per_epoch, seed=cfg.seed, device="cpu")
        model.set_logger(Logger(None, [SB3Writer(log)]))
        model.learn(
            cfg.epochs * cfg.steps_per_epoch - model.num_timesteps,
            callback=SB3Checkpoint(log, every=cfg.steps_per_epoch),
            reset_num_timesteps=False,
        )


if __name__ == "__main__":
    main()

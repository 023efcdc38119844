"""One algorithm of Stable-Baselines3 on one environment. `paper.sh` sweeps it."""

import gymnasium as gym
import hydra
from stable_baselines3.common.logger import Logger

from composable_logs.integrations.sb3 import SB3Writer


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    env = gym.make(**cfg.env)
    model = hydra.utils.instantiate(cfg.algo, "MlpPolicy", env, seed=cfg.seed, device="cpu")

    with hydra.utils.instantiate(cfg.logging) as log:
        model.set_logger(Logger(None, [SB3Writer(log)]))
        model.learn(cfg.steps, log_interval=512 // model.n_steps)


if __name__ == "__main__":
    main()

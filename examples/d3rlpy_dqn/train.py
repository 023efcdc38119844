"""d3rlpy's offline DQN, on CartPole data that a random policy collects first."""

import d3rlpy
import gymnasium as gym
import hydra

from composable_logs.integrations.d3rlpy import restore


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    env = gym.make("CartPole-v1")
    d3rlpy.seed(cfg.seed)
    env.reset(seed=cfg.seed)
    explorer = d3rlpy.algos.DiscreteRandomPolicyConfig().create()
    dataset = explorer.collect(env, n_steps=3000, show_progress=False)

    with hydra.utils.instantiate(cfg.logging) as log:
        dqn, done = restore(log)
        if dqn is None:
            dqn = d3rlpy.algos.DQNConfig(learning_rate=cfg.lr, target_update_interval=50).create()
        dqn.fit(
            dataset,
            n_steps=cfg.epochs * cfg.steps_per_epoch - done,  # every fit counts from zero
            n_steps_per_epoch=cfg.steps_per_epoch,
            evaluators={"reward": d3rlpy.metrics.EnvironmentEvaluator(env, n_trials=3)},
            logger_adapter=log.adapter_factory(),
            show_progress=False,
        )


if __name__ == "__main__":
    main()

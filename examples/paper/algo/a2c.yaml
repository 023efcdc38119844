_target_: stable_baselines3.A2C
learning_rate: 1e-3
n_steps: 16

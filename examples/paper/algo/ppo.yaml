_target_: stable_baselines3.PPO
learning_rate: 1e-3
n_steps: 512
batch_size: 128
n_epochs: 8

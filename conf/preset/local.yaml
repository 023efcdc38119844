# @package _global_
# For a workstation: every call in CSV, and in TensorBoard means of 100 train or update steps.
defaults:
  - override /logger: [csv, tensorboard, console]

logging:
  train_interval: 0
  update_interval: 0
  test_interval: 0
  info_interval: 0

logger:
  tensorboard:
    train_interval: 100
    update_interval: 100
    reduce: mean

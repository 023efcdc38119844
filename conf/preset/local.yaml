# @package _global_
# For a workstation: every step in CSV, and means of 100 steps in TensorBoard.
defaults:
  - override /logger: [csv, tensorboard, console]

logging:
  train_interval: 1
  update_interval: 1

logger:
  tensorboard:
    train_interval: 100
    update_interval: 100
    reduce: mean

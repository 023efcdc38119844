# @package _global_
# The lab's choices: dense CSV, smoothed TensorBoard, times in UTC.
defaults:
  - override /logger: [csv, tensorboard]

logging:
  timestamp: utc
  train_interval: 10

logger:
  tensorboard:
    train_interval: 500
    reduce: mean

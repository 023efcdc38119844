defaults:
  - composable_logs
  - _self_
  - override logger: [csv, jsonl, pandas, tensorboard, file, own, console]

seed: 0
epochs: 12
steps_per_epoch: 300
pause: 0.005

logging:
  resume: true
  train_interval: 1
  update_interval: 1
  flush_secs: 0.05

logger:
  tensorboard: {train_interval: 7, test_interval: 700, interval: 11, reduce: mean}
  pandas: {train_interval: 13, info_interval: 5, reduce: {"train/*": max, "*": sum}}
  file: {update_interval: 5, train_interval: 3, exclude: ["*/note", "*/picture"]}

defaults: [composable_logs, _self_]

seed: 0
lr: 1e-3
epochs: 5
steps_per_epoch: 2000

logging:
  experiment_name: tianshou_dqn
  resume_ignore: [epochs]

defaults: [composable_logs, _self_]

seed: 0
lr: 1e-3
epochs: 5
steps_per_epoch: 200

logging:
  experiment_name: d3rlpy_dqn
  resume_ignore: [epochs]

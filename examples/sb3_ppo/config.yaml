defaults: [composable_logs, _self_]

seed: 0
lr: 1e-3
epochs: 8
steps_per_epoch: 512

logging:
  experiment_name: sb3_ppo
  resume_ignore: [epochs]

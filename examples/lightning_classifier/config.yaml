defaults: [composable_logs, _self_]

seed: 0
lr: 1e-2
epochs: 5
devices: 1  # more gives DDP

logging:
  experiment_name: lightning_classifier
  resume_ignore: [epochs]

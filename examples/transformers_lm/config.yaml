defaults: [composable_logs, _self_]

seed: 0
lr: 3e-3
epochs: 4

logging:
  experiment_name: transformers_lm
  resume_ignore: [epochs]

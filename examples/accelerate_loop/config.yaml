defaults: [composable_logs, _self_]

seed: 0
lr: 0.01
epochs: 10

logging:
  experiment_name: accelerate_loop
  resume_ignore: [epochs]

defaults: [composable_logs, _self_]

seed: 0
lr: 0.1
epochs: 20
watch_interval: 0  # updates between statistics of the weights and gradients; 0 for none

logging:
  experiment_name: torch_loop
  resume_ignore: [epochs]

defaults:
  - composable_logs
  - algo: ppo
  - env: cartpole
  - _self_

seed: 0
steps: 8192

logging:
  experiment_name: paper

# A Weights & Biases run, sent by another process. Needs the extra `wandb`.
defaults:
  - /composable_logs_child@wandb
  - _self_

wandb:
  _target_: composable_logs.WandbLogger
  project: null  # WANDB_PROJECT, else logging.experiment_name
  entity: null  # WANDB_ENTITY, else your default
  group: null  # WANDB_RUN_GROUP, else one for each sweep
  tags: []
  mode: null  # online, offline or disabled; WANDB_MODE, else W&B's own setting
  close_timeout: 60  # seconds; `composable-logs sync` sends what is left

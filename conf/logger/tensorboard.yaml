# Scalars, media and hyperparameters, as one TensorBoard run.
defaults:
  - /composable_logs_child@tensorboard
  - _self_

tensorboard:
  _target_: composable_logs.TensorboardLogger

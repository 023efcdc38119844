# d3rlpy's layout: a CSV file for each metric.
defaults:
  - /composable_logs_child@file
  - _self_

file:
  _target_: composable_logs.FileLogger

# A wide CSV file for each scope.
defaults:
  - /composable_logs_child@csv
  - _self_

csv:
  _target_: composable_logs.CsvLogger

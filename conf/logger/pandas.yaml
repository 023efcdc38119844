# CSV files and pickled DataFrames, with the rows at hand in .data.
defaults:
  - /composable_logs_child@pandas
  - _self_

pandas:
  _target_: composable_logs.PandasLogger

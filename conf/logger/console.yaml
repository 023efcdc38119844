# The latest values on the terminal, throttled.
defaults:
  - /composable_logs_child@console
  - _self_

console:
  _target_: composable_logs.ConsoleLogger
  format: text  # or json
  min_secs: 1.0  # between two lines of one scope

# @package _global_
# For an app with a `logging`, `logger` or `preset` of its own: all of ours is under this one key.
# Any key of `logging` may be added to it, as in `+composable_logs.resume=true`.
composable_logs:
  _target_: composable_logs.config.standalone.build_standalone
  _recursive_: false
  job: ${composable_logs.job:}  # the app's params and overrides

  backends: null  # as logger=[...]
  preset: null  # as preset=...
  logger: {}  # as logger.<name>.*
  config_dir: null  # where a team's logger/ and preset/ are

hydra:
  callbacks:
    composable_logs:
      _target_: composable_logs.config.callback.CloseRuns

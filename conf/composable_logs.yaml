# @package _global_
defaults:
  - logger: [csv, tensorboard, console]
  # A preset with no @package line overrides this. It then loads, and is refused with the cause.
  - logger@preset.logger: null
  - _self_
  - preset: null

logging:
  _target_: composable_logs.config.build.build_manager
  _recursive_: false
  loggers: ${oc.select:logger,{}}
  job: ${composable_logs.job:}  # the app's params and overrides

  root_dir: logs  # or a bucket, as in s3://bucket/prefix
  experiment_name: null  # Hydra's job name
  run_name: null  # the experiment, the overrides and the time
  timestamp: local
  timestamp_format: "%Y%m%d%H%M%S"

  train_interval: 1000
  update_interval: 1000
  test_interval: 1
  info_interval: 1
  interval: 1
  save_interval: 1
  exclude_arrays: true
  flush_secs: 5
  reduce: last
  on_error: continue
  patience_secs: 10
  stale_secs: 30
  process_hooks: true
  cache_dir: null  # with a bucket: where the job works, by default in ~/.cache
  upload_secs: 600  # with a bucket: the longest that close() waits for it

  resume: false
  append_to: null
  fork_from: null
  resume_epoch: null
  resume_ignore: []
  restore_from: consistent
  ranks: zero

  tags: []
  note: null
  record_code: true
  capture_output: false
  system_secs: 10
  secret_keys: []
  public_keys: []

hydra:
  callbacks:
    composable_logs:
      _target_: composable_logs.config.callback.CloseRuns

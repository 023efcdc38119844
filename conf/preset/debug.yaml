# @package _global_
# Every call, on disk at once, under logs/debug; any backend's error stops the run.
defaults:
  - override /logger: [csv, jsonl, console]

logging:
  root_dir: logs/debug
  train_interval: 0
  update_interval: 0
  test_interval: 0
  info_interval: 0
  flush_secs: 0
  on_error: raise

logger:
  console:
    min_secs: 0.1

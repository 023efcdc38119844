# Every record without loss, media included, one a line.
defaults:
  - /composable_logs_child@jsonl
  - _self_

jsonl:
  _target_: composable_logs.JsonlLogger

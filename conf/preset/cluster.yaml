# @package _global_
# For jobs that get pre-empted: resumes by itself, keeps a lossless copy, prints JSON once a minute.
defaults:
  - override /logger: [csv, jsonl, tensorboard, console]

logging:
  resume: true
  timestamp: utc
  flush_secs: 30

logger:
  console:
    format: json
    min_secs: 60

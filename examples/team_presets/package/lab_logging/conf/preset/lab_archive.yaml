# @package _global_
# Runs that the lab keeps: a lossless copy, under logs/archive.
defaults:
  - override /logger: [csv, jsonl]

logging:
  root_dir: logs/archive

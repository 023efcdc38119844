# A row a record, in an SQLite file.
defaults:
  - /composable_logs_child@sqlite
  - _self_

sqlite:
  _target_: sqlite_logger.SqliteLogger

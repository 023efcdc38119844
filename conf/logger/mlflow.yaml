# An MLflow run, sent by another process. Needs the extra `mlflow`.
defaults:
  - /composable_logs_child@mlflow
  - _self_

mlflow:
  _target_: composable_logs.MlflowLogger
  tracking_uri: null  # MLFLOW_TRACKING_URI, else mlflow.db in logging.root_dir
  experiment: null  # MLFLOW_EXPERIMENT_NAME or _ID, else logging.experiment_name
  run_name: null  # the name of the run's directory
  tags: {}
  close_timeout: 60  # seconds; `composable-logs sync` sends what is left

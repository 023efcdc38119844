"""`mlflow/`: the delivery of a run to MLflow."""

import os
from collections.abc import Mapping
from typing import Any, Unpack

from composable_logs.core.backend import RunInfo
from composable_logs.core.options import ChildOptions, PathText
from composable_logs.loggers.service import ServiceLogger
from composable_logs.run.params import plain_params
from composable_logs.run.secrets import Secrets
from composable_logs.services import tracking_uri as uris


class MlflowLogger(ServiceLogger):
    """A backend that sends metrics, params and status to MLflow, and media and text as artifacts.

    Logging never waits for the server, and closing waits `close_timeout` seconds at most. What is
    left stays in the journal for `composable-logs sync`. The caller's active MLflow run is not
    touched.

    `tracking_uri` defaults to `MLFLOW_TRACKING_URI`, else to `mlflow.db` in the root.
    `experiment` defaults to `MLFLOW_EXPERIMENT_NAME` or `MLFLOW_EXPERIMENT_ID`, else to the run's.
    `run_name` defaults to the name of the run's directory, and `tags` are set on the MLflow run.
    `log_dir` is where it notes what it has sent; under a manager, leave it out.
    """

    kind = "mlflow"
    tracking_uri: str | None
    experiment: str | None
    run_name: str | None
    tags: Mapping[str, Any] | None

    def __init__(
        self,
        log_dir: PathText | None = None,
        *,
        tracking_uri: str | None = None,
        experiment: str | None = None,
        run_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
        close_timeout: float = 60.0,
        **options: Unpack[ChildOptions],
    ) -> None:
        super().__init__(log_dir, close_timeout, **options)
        self._keep(
            MlflowLogger,
            tracking_uri=tracking_uri,
            experiment=experiment,
            run_name=run_name,
            tags=tags,
        )

    def _settle(self, run: RunInfo) -> tuple[str, dict[str, Any], dict[str, str]]:
        uri = uris.absolute(self.tracking_uri or os.environ.get(uris.VARIABLE, ""))
        # Read now, as `sync` may run where the job's environment is not.
        experiment = self.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        options = {
            "tracking_uri": uris.split(uri)[0] or None,
            "experiment": experiment or run.experiment_name,
            "tags": plain_params(self.tags),
        }
        if not experiment and (given_id := _experiment_id(uri)):
            options["experiment_id"] = given_id
        return Secrets().mask_text(self.run_name or run.name), options, {uris.VARIABLE: uri}


def _experiment_id(uri: str) -> str | None:
    """The environment's, unless it is of another store. `mlflow.set_experiment` also sets it."""
    of_environment = uris.absolute(os.environ.get(uris.VARIABLE) or uri)
    is_ours = uri and uris.is_same_store(uri, of_environment)
    return os.environ.get("MLFLOW_EXPERIMENT_ID") if is_ours else None

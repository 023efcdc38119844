"""Ending the runs that a Hydra job has left open."""

from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from composable_logs.host import process


class CloseRuns(Callback):
    """Hydra catches a job's exception and may go on to the next job in the same process, so
    neither the status nor the moment can be left to the process's exit."""

    def __init__(self) -> None:
        self._before: set[int] = set()

    def on_job_start(self, config: DictConfig, **kwargs: Any) -> None:
        self._before = set(map(id, process.open_runs()))

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        runs = [run for run in process.open_runs() if id(run) not in self._before]
        process.close_all(
            runs, "finished" if job_return.status == JobStatus.COMPLETED else "failed"
        )

"""Ending the runs that a Hydra job has left open."""

import inspect
from typing import Any, ClassVar

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from composable_logs.host import process


class CloseRuns(Callback):
    """The Hydra callback that closes a job's open runs when the job ends.

    Hydra catches a job's exception and may go on to the next job in the same process, so neither
    the status nor the moment can be left to the process's exit.
    """

    #: The file with the function of the job that this process last began.
    app_file: ClassVar[str | None] = None

    def __init__(self) -> None:
        self._before: set[int] = set()

    def on_job_start(self, config: DictConfig, **kwargs: Any) -> None:
        self._before = set(map(id, process.open_runs()))
        code = getattr(inspect.unwrap(kwargs["task_function"]), "__code__", None)
        CloseRuns.app_file = code.co_filename if code else None

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        runs = [run for run in process.open_runs() if id(run) not in self._before]
        if job_return.status == JobStatus.COMPLETED:
            process.close_all(runs, "finished")
        else:  # the public `return_value` would print and raise it
            process.close_all(runs, "failed", job_return._return_value)

"""For scripts that are written against TensorBoard's writer: `SummaryWriter("runs/name")`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from composable_logs.core.errors import announce
from composable_logs.core.options import PathText, local_path
from composable_logs.integrations._summaries import Summaries
from composable_logs.loggers.csv import CsvLogger
from composable_logs.loggers.tensorboard import TensorboardLogger
from composable_logs.manager.manager import LoggerManager
from composable_logs.run.job import Job
from composable_logs.run.manifest import FILE_NAME
from composable_logs.run.naming import is_named
from composable_logs.run.ranks import rank_dir

__all__ = ["SummaryWriter"]


class SummaryWriter(Summaries):
    """A replacement for torch's `SummaryWriter` that writes its `add_*` calls to a run.

    If `log_dir` is a directory, it makes a run there that keeps every call in CSV and TensorBoard
    files, and `options` are the keywords of `LoggerManager`. With none, the run goes under `runs/`,
    named after the script and `comment`. If `log_dir` is a manager, it logs through that one.
    `purge_step`, `max_queue` and `filename_suffix` are torch's, and have no effect.
    """

    def __init__(
        self,
        log_dir: PathText | LoggerManager | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        *,
        filename_suffix: str = "",
        **options: Any,
    ) -> None:
        if isinstance(log_dir, LoggerManager) and options:
            raise TypeError(f"give {', '.join(options)} to the manager, not to the SummaryWriter")
        #: The `LoggerManager`, for what a writer cannot do, such as `save_data`.
        self.manager = (
            log_dir if isinstance(log_dir, LoggerManager) else _manager(log_dir, comment, options)
        )
        #: The run's directory. If the given one was taken, it has a number added.
        self.log_dir = str(self.manager.run_dir)
        if log_dir and not isinstance(log_dir, LoggerManager):
            _explain_place(self.manager)
        super().__init__(
            lambda data, step: self.manager.log(data, 0 if step is None else step),
            self.manager.summary_writer,
        )

    def get_logdir(self) -> str:
        """The same as `log_dir`."""
        return self.log_dir

    def add_scalar(self, tag: str, scalar_value: Any, global_step: int | None = None) -> None:
        """Log a number, or an array of one. With no `global_step`, the step is 0."""
        super().add_scalar(tag, _scalar(tag, scalar_value), global_step)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: dict[str, Any], global_step: int | None = None
    ) -> None:
        """Log several numbers in this one run, each as `<main_tag>/<tag>`."""
        values = {tag: _scalar(tag, value) for tag, value in tag_scalar_dict.items()}
        super().add_scalars(main_tag, values, global_step)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        *,
        global_step: int | None = None,
    ) -> None:
        """Add params and log metrics, both in this run. torch's writer would make another."""
        self.manager.log_params(hparam_dict)
        for tag, value in metric_dict.items():
            self.add_scalar(tag, value, global_step)

    def flush(self) -> None:
        """Wait until the backends have all that was logged."""
        self.manager.flush()

    def close(self) -> None:
        """End the run, also if the manager was given."""
        self.manager.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.manager.__exit__(kind, error, traceback)


def _manager(log_dir: PathText | None, comment: str, options: dict[str, Any]) -> LoggerManager:
    usual: dict[str, Any] = {
        "loggers": [CsvLogger(), TensorboardLogger()],
        "root_dir": "runs",
        "experiment_name": Path(sys.argv[0]).stem + ("" if log_dir else comment),
        "interval": 0,
        "ranks": "all",  # torch's writer also writes on whichever rank has one
    }
    if log_dir:
        directory = local_path("log_dir", log_dir).expanduser().resolve()
        usual |= {"root_dir": directory.parent, "run_name": directory.name}
    return LoggerManager(_job=Job(names_its_run=bool(log_dir)), **usual | options)


def _explain_place(manager: LoggerManager) -> None:
    """Say so if the records will not be found where the script has put them."""
    run = manager._open().run
    if run and run.rank and not is_named(run.dir, run.manifest.attempts[0], manager._settings):
        announce(
            f"Rank {run.rank} writes into {rank_dir(run.dir, run.rank)}, and not into "
            f"{manager._settings.run_name}: the ranks of a launch share one run"
        )
    elif run and not run.rank and (run.dir.parent / FILE_NAME).is_file():
        announce(
            f"{run.dir} lies inside another run, so the command finds it only by its own path. "
            "One writer can log both, as in add_scalar('val/loss', ...)"
        )


def _scalar(tag: str, value: Any) -> Any:
    """A vector environment gives an array of one return, which `log` would leave out."""
    if not (shape := np.shape(value)):
        return value
    if np.prod(shape) != 1:
        raise ValueError(f"{tag!r} is no scalar: its shape is {tuple(shape)}")
    return value.item() if hasattr(value, "item") else np.asarray(value).item()

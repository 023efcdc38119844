"""d3rlpy's files, written straight from its calls."""

import os
from typing import Any

from composable_logs.adapters.combine import NoopAdapter
from composable_logs.adapters.protocols import gradients
from composable_logs.core import disk
from composable_logs.core.media import Histogram
from composable_logs.core.options import PathText, local_path
from composable_logs.core.text import as_text
from composable_logs.formats import metric_files
from composable_logs.run.params import plain_params


class FileAdapter(NoopAdapter):
    """An adapter that writes d3rlpy's files into the directory `logdir`.

    Those are `params.json`, a CSV file for each metric, statistics of the gradients of `algo`, and
    the saved models.
    """

    def __init__(self, algo: Any, logdir: PathText) -> None:
        super().__init__()
        self._algo = algo
        self._logdir = os.fspath(logdir)
        self._dir = local_path("logdir", logdir).absolute()
        disk.make_dir(self._dir)
        self._files = metric_files.MetricFiles(self._dir)
        self._ends_whole: set[str] = set()

    @property
    def logdir(self) -> str:
        """The directory, as it was given."""
        return self._logdir

    def write_params(self, params: dict[str, Any]) -> None:
        metric_files.write_params(self._dir, plain_params(params))

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        row = metric_files.metric_row(epoch, step, value if type(value) is int else float(value))
        self._append(self._files.metric_file(as_text(name)), row)

    def watch_model(self, epoch: int, step: int) -> None:
        for name, gradient in gradients(self._algo).items():
            row = metric_files.gradient_row(epoch, step, Histogram(gradient))
            self._append(self._files.gradient_file(name), row, metric_files.GRADIENT_HEADER)

    def save_model(self, epoch: int, algo: Any) -> None:
        algo.save(str(metric_files.model_path(self._dir, epoch)))

    def _append(self, file: str, row: bytes, header: bytes = b"") -> None:
        if file not in self._ends_whole:
            self._ends_whole.add(file)
            if not disk.drop_torn_line(self._dir / file):
                row = header + row
        disk.append(self._dir / file, row)


class FileAdapterFactory:
    """A factory of a `FileAdapter` that writes into `<root_dir>/<experiment_name>`."""

    def __init__(self, root_dir: PathText = "d3rlpy_logs") -> None:
        local_path("root_dir", root_dir)
        self._root_dir = root_dir

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> FileAdapter:
        """Make the directory, and return an adapter that writes there."""
        return FileAdapter(algo, os.path.join(self._root_dir, experiment_name))

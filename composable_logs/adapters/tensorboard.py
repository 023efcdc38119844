"""A TensorBoard run, written straight from d3rlpy's calls."""

import time
from typing import Any

from composable_logs.adapters.combine import NoopAdapter
from composable_logs.adapters.protocols import gradients
from composable_logs.core import disk
from composable_logs.core.media import Histogram
from composable_logs.core.options import PathText, local_path
from composable_logs.core.record import Value
from composable_logs.core.text import as_text
from composable_logs.formats import events
from composable_logs.run.params import plain_params


class TensorboardAdapter(NoopAdapter):
    """An adapter that writes a TensorBoard run into `<root_dir>/runs/<experiment_name>`.

    It has the params, the metrics by epoch and, given an `algo`, histograms of its gradients. It
    saves no models.
    """

    def __init__(self, root_dir: PathText, experiment_name: str, algo: Any = None) -> None:
        super().__init__()
        self._algo = algo
        directory = (local_path("root_dir", root_dir) / "runs" / experiment_name).absolute()
        disk.make_dir(directory)
        self._path = directory / events.new_file_name(directory)
        disk.append(self._path, events.version_frame())

    def write_params(self, params: dict[str, Any]) -> None:
        disk.append(self._path, events.hparams_frame(plain_params(params)))

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        self._write(epoch, f"metrics/{name}", float(value))

    def watch_model(self, epoch: int, step: int) -> None:
        for name, gradient in gradients(self._algo).items():
            self._write(epoch, f"histograms/{name}_grad", Histogram(gradient))

    def _write(self, epoch: int, tag: str, value: Value) -> None:
        frame = events.values_frame(time.time(), int(epoch), [(as_text(tag), value)])
        disk.append(self._path, frame)


class TensorboardAdapterFactory:
    """A factory of a `TensorboardAdapter` that writes into `<root_dir>/runs/<experiment_name>`."""

    def __init__(self, root_dir: PathText = "tensorboard_logs") -> None:
        self._root_dir = local_path("root_dir", root_dir)

    def create(
        self, algo: Any = None, experiment_name: str | None = None, n_steps_per_epoch: int = 0
    ) -> TensorboardAdapter:
        """Return a new adapter. It also takes the older form, `create(experiment_name)`."""
        if experiment_name is None:
            algo, experiment_name = None, algo
        return TensorboardAdapter(self._root_dir, experiment_name, algo)

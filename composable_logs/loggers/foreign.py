"""Loggers written to other interfaces, as backends. Each is known by its methods."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from composable_logs.adapters.file import FileAdapter
from composable_logs.adapters.protocols import LoggerAdapter
from composable_logs.core.backend import RunInfo, Status
from composable_logs.core.base import BaseLogger, LazyLogger
from composable_logs.core.mark import NO_STATE, Counters, Mark, as_counters
from composable_logs.core.media import Array
from composable_logs.core.record import DEFAULT_SCOPE, Record, series_name
from composable_logs.formats.metric_files import GRADIENT_SCOPE, MetricFiles
from composable_logs.loggers.backend import Backend


class Foreign(Backend):
    """Another library's logger, `inner`, behind the hooks of a backend."""

    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner


class ScopedChild(Foreign):
    """A `BaseLogger` subclass, ours or tianshou's. It has a say in the restore state."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self.keeps_records = not isinstance(inner, LazyLogger)

    @property
    def in_background(self) -> bool:
        return bool(self.background or getattr(self.inner, "background", False))

    def takes(self, scope: str, kind: type, exclude_arrays: bool) -> bool | None:
        if not self.keeps_records or (kind is Array and exclude_arrays):
            return None
        # The journal keeps an array as its histogram, which is of no use to such a logger.
        return (kind is Array and not self.in_background) or kind in self.holds

    def append(self, records: Sequence[Record]) -> None:
        for record in records:
            data = {
                name: np.array(value.data) if isinstance(value, Array) else value
                for name, value in record.items()
                if not isinstance(value, Array) or isinstance(value.data, np.ndarray)
            }
            if prepare := self._own("prepare_dict_for_logging"):
                data = prepare(data)
            self.inner.write(f"{record.scope}/{record.axis}", record.step, data)

    def sync(self) -> None:
        if flush := self._own("flush"):
            flush()

    def hear_of_mark(self, mark: Mark) -> None:
        """The checkpoint is written by now, so the child gets a function that only names it."""
        self.inner.save_data(*mark.counters, None if mark.path is None else lambda *_: mark.path)

    def restore_data(self) -> Counters:
        return as_counters(*(self.inner.restore_data() or NO_STATE))

    def finish(self, status: Status) -> None:
        if end := self._own("finalize") or self._own("close"):
            end()

    def _own(self, method: str) -> Any:
        """The child's method, unless that is only the default which it inherits from us."""
        found = getattr(self.inner, method, None)
        inherited = getattr(found, "__func__", found) is getattr(BaseLogger, method, None)
        return None if inherited else found


class AdapterChild(Foreign):
    """A d3rlpy adapter factory. Its adapter is made at first need, with the algorithm if any."""

    _algo: Any = None
    _n_steps_per_epoch = 1
    _adapter: LoggerAdapter | None = None
    _files: MetricFiles | None = None

    def start(self, run: RunInfo) -> None:
        self._name, self._params = run.name, run.params

    @property
    def adapter(self) -> LoggerAdapter:
        if self._adapter is None:
            self._adapter = self.inner.create(self._algo, self._name, self._n_steps_per_epoch)
            self._adapter.write_params(dict(self._params))
            # d3rlpy's own file adapter takes a metric's name for a path, just as it comes.
            logdir = getattr(self._adapter, "logdir", None)
            if logdir is not None and not isinstance(self._adapter, FileAdapter):
                self._files = MetricFiles(Path(logdir))
        return self._adapter

    def introduce(self, algo: Any, n_steps_per_epoch: int) -> None:
        """A `fit` begins. An adapter that was made for no algorithm, or another, is replaced."""
        if algo is not self._algo:
            self.finish("finished")
        self._algo, self._n_steps_per_epoch = algo, n_steps_per_epoch

    def watch_model(self, epoch: int, step: int) -> None:
        if getattr(self._algo, "impl", None) is not None:
            self.adapter.watch_model(epoch, step)

    def takes(self, scope: str, kind: type, exclude_arrays: bool) -> bool | None:
        # It reads the gradients itself, in `watch_model`.
        return None if scope == GRADIENT_SCOPE else super().takes(scope, kind, exclude_arrays)

    def write_params(self, params: Mapping[str, Any]) -> None:
        self._params = params
        if self._adapter is not None:
            self._adapter.write_params(dict(params))

    def append(self, records: Sequence[Record]) -> None:
        for record in records:
            adapter, epoch = self.adapter, record.step
            values: dict[str, Any] = dict(record.items())
            if record.scope == DEFAULT_SCOPE and math.isfinite(values.get("epoch", math.nan)):
                epoch = int(values.pop("epoch"))
            adapter.before_write_metric(epoch, record.step)
            for name, value in values.items():
                adapter.write_metric(epoch, record.step, self._label(record, name), value)
            adapter.after_write_metric(epoch, record.step)

    def finish(self, status: Status) -> None:
        adapter, self._adapter = self._adapter, None
        if adapter is not None:
            adapter.close()

    def _label(self, record: Record, name: str) -> str:
        if self._files is None:
            return series_name(record.scope, name)
        return self._files.metric_file(name, record.scope, record.axis).removesuffix(".csv")


class LightningChild(Foreign):
    """A Lightning logger."""

    def start(self, run: RunInfo) -> None:
        if run.params:
            self.write_params(run.params)

    def write_params(self, params: Mapping[str, Any]) -> None:
        self.inner.log_hyperparams(dict(params))

    def append(self, records: Sequence[Record]) -> None:
        for record in records:
            metrics = {series_name(record.scope, name): value for name, value in record.items()}
            self.inner.log_metrics(metrics, step=record.step)
        self.inner.save()  # as a Trainer does after each call

    def finish(self, status: Status) -> None:
        self.inner.finalize("success" if status == "finished" else "failed")


def as_backend(child: Any) -> Backend | None:
    """The child as a backend; None if it speaks none of the interfaces."""
    if isinstance(child, Backend):
        return child
    for wrapper, methods in (
        (ScopedChild, ("write", "save_data", "restore_data")),
        (LightningChild, ("log_metrics", "log_hyperparams")),
        (AdapterChild, ("create",)),
    ):
        if not isinstance(child, type) and all(hasattr(child, method) for method in methods):
            return wrapper(child)
    return None

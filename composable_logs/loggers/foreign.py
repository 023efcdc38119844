"""Loggers written to other interfaces, as backends. Each is known by its methods."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from composable_logs.adapters.protocols import LoggerAdapter
from composable_logs.core.backend import Backend, RunInfo, Status
from composable_logs.core.base import BaseLogger, LazyLogger
from composable_logs.core.mark import Counters, Mark, as_counters
from composable_logs.core.media import Array
from composable_logs.core.record import Record, series_name
from composable_logs.formats.metric_files import GRADIENT_SCOPE


class Foreign(Backend):
    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner


class ScopedChild(Foreign):
    """A `BaseLogger` subclass, ours or tianshou's. It has a say in the restore state."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self.keeps_records = not isinstance(inner, LazyLogger)

    def takes(self, scope: str, kind: type, exclude_arrays: bool) -> bool | None:
        if not self.keeps_records or (kind is Array and exclude_arrays):
            return None
        return kind is Array or kind in self.holds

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

    def store_mark(self, mark: Mark) -> None:
        """The checkpoint is written by now, so the child gets a function that only names it."""
        self.inner.save_data(*mark.counters, None if mark.path is None else lambda *_: mark.path)

    def restore_data(self) -> Counters:
        return as_counters(*(self.inner.restore_data() or (0, 0, 0)))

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

    algo: Any = None
    n_steps_per_epoch = 1
    _adapter: LoggerAdapter | None = None

    def start(self, run: RunInfo) -> None:
        self._name, self._params = run.name, run.params

    @property
    def adapter(self) -> LoggerAdapter:
        if self._adapter is None:
            self._adapter = self.inner.create(self.algo, self._name, self.n_steps_per_epoch)
            self._adapter.write_params(dict(self._params))
        return self._adapter

    def takes(self, scope: str, kind: type, exclude_arrays: bool) -> bool | None:
        # It reads the gradients itself, in `watch_model`.
        return None if scope == GRADIENT_SCOPE else super().takes(scope, kind, exclude_arrays)

    def write_params(self, params: Mapping[str, Any]) -> None:
        self._params = params
        if self._adapter is not None:
            self._adapter.write_params(dict(params))

    def append(self, records: Sequence[Record]) -> None:
        for record in records:
            values: dict[str, Any] = {series_name(record.scope, k): v for k, v in record.items()}
            epoch = int(values.pop("epoch", record.step))
            self.adapter.before_write_metric(epoch, record.step)
            for name, value in values.items():
                self.adapter.write_metric(epoch, record.step, name, value)
            self.adapter.after_write_metric(epoch, record.step)

    def finish(self, status: Status) -> None:
        if self._adapter is not None:
            self._adapter.close()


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

    def sync(self) -> None:
        self.inner.save()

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

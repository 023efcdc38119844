"""Adapters that write nothing themselves."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from composable_logs.adapters.protocols import LoggerAdapter, LoggerAdapterFactory


class CombineAdapter:
    """An adapter that passes every call on to each of `adapters`, in order."""

    def __init__(self, adapters: Sequence[LoggerAdapter]) -> None:
        self._adapters = list(adapters)

    def write_params(self, params: dict[str, Any]) -> None:
        for adapter in self._adapters:
            adapter.write_params(dict(params))

    def before_write_metric(self, epoch: int, step: int) -> None:
        for adapter in self._adapters:
            adapter.before_write_metric(epoch, step)

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        for adapter in self._adapters:
            adapter.write_metric(epoch, step, name, value)

    def after_write_metric(self, epoch: int, step: int) -> None:
        for adapter in self._adapters:
            adapter.after_write_metric(epoch, step)

    def watch_model(self, epoch: int, step: int) -> None:
        for adapter in self._adapters:
            adapter.watch_model(epoch, step)

    def save_model(self, epoch: int, algo: Any) -> None:
        for adapter in self._adapters:
            adapter.save_model(epoch, algo)

    def close(self) -> None:
        with ExitStack() as stack:  # all are closed, even if one raises
            for adapter in reversed(self._adapters):
                stack.callback(adapter.close)


class CombineAdapterFactory:
    """A factory of a `CombineAdapter`, with an adapter from each of `adapter_factories`."""

    def __init__(self, adapter_factories: Sequence[LoggerAdapterFactory]) -> None:
        self._factories = list(adapter_factories)

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> CombineAdapter:
        """Call each factory with these arguments, and return their adapters as one."""
        return CombineAdapter(
            [
                factory.create(algo, experiment_name, n_steps_per_epoch)
                for factory in self._factories
            ]
        )


class NoopAdapter(CombineAdapter):
    """An adapter that does nothing. Subclass it to write one that needs only some of the calls."""

    def __init__(self) -> None:
        super().__init__([])


class NoopAdapterFactory:
    """A factory of a `NoopAdapter`, for a training that is to store nothing."""

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> NoopAdapter:
        """Return a new adapter. The arguments are ignored."""
        return NoopAdapter()

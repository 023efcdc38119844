"""The logger that averages a training's metrics and hands them to an adapter."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from composable_logs.adapters.protocols import LoggerAdapter, LoggerAdapterFactory
from composable_logs.core.errors import encodable, printable
from composable_logs.run.params import plain_params


class _Log:
    """A structlog logger under the app's own configuration, with the context set for it."""

    def __init__(self) -> None:
        self._set_context: dict[str, Any] = {}

    def __getattr__(self, method: str) -> Any:
        import structlog  # here, because importing it takes longer than all of this package

        return getattr(structlog.get_logger("composable_logs").bind(**self._set_context), method)


#: The structlog logger through which `D3RLPyLogger` prints, as in `LOG.info("text", key=1)`. It
#: follows the app's own structlog configuration.
LOG: Any = _Log()


def _shown(value: Any) -> Any:
    """structlog prints to standard output, which may not be able to encode every text."""
    if isinstance(value, dict):
        return {_shown(key): _shown(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_shown, value))
    return encodable(value) if isinstance(value, str) else value


def set_log_context(**kwargs: Any) -> None:
    """Add these keys and values to every later line of `LOG`."""
    LOG._set_context.update(kwargs)


class D3RLPyLogger:
    """d3rlpy's logger: it collects metrics, and hands their means to an adapter at each `commit`.

    `adapter_factory` makes that adapter from `algo`, `experiment_name` and `n_steps_per_epoch`.
    With `with_timestamp`, the time is added to the name.
    """

    def __init__(
        self,
        algo: Any,
        adapter_factory: LoggerAdapterFactory,
        experiment_name: str,
        n_steps_per_epoch: int,
        with_timestamp: bool = True,
    ) -> None:
        stamp = f"_{datetime.now():%Y%m%d%H%M%S}" if with_timestamp else ""
        self._experiment_name = experiment_name + stamp
        self._adapter = adapter_factory.create(algo, self._experiment_name, n_steps_per_epoch)
        self._buffer: defaultdict[str, list[float]] = defaultdict(list)

    @property
    def adapter(self) -> LoggerAdapter:
        """The adapter that the factory has made."""
        return self._adapter

    def add_params(self, params: dict[str, Any]) -> None:
        """Hand the params to the adapter, and print them with secrets masked."""
        self._adapter.write_params(params)
        LOG.info("Parameters", params=_shown(plain_params(params)))

    def add_metric(self, name: str, value: float) -> None:
        """Add a value to those that the next `commit` averages under `name`."""
        self._buffer[name].append(float(value))

    def commit(self, epoch: int, step: int) -> dict[str, float]:
        """Write, print and return the mean of each metric since the last commit, by name."""
        means = {name: sum(values) / len(values) for name, values in self._buffer.items()}
        self._buffer.clear()
        self._adapter.before_write_metric(epoch, step)
        for name, mean in means.items():
            self._adapter.write_metric(epoch, step, name, mean)
        self._adapter.after_write_metric(epoch, step)
        self._adapter.watch_model(epoch, step)
        title = f"{printable(self._experiment_name)}: epoch={epoch} step={step}"
        LOG.info(_shown(title), epoch=epoch, step=step, metrics=_shown(means))
        return means

    @contextmanager
    def measure_time(self, name: str) -> Iterator[None]:
        """Add the seconds that a block takes as `time_<name>`."""
        began = time.perf_counter()
        try:
            yield
        finally:
            self.add_metric(f"time_{name}", time.perf_counter() - began)

    def save_model(self, epoch: int, algo: Any) -> None:
        """Have the adapter save the algorithm."""
        self._adapter.save_model(epoch, algo)

    def close(self) -> None:
        """Close the adapter. Values that were not committed are dropped."""
        self._adapter.close()

"""The base class of backends: loggers that take whole records."""

import threading
import time
from typing import Any, Self, Unpack

from composable_logs.attempt.alone import Alone
from composable_logs.core.backend import BackendHooks, Status
from composable_logs.core.errors import ConfigError, LoggingError
from composable_logs.core.gate import is_scoped
from composable_logs.core.mark import NO_STATE, CheckpointFn, Counters, as_counters, save_is_due
from composable_logs.core.options import PathText, RouteOptions, local_path
from composable_logs.core.record import Record, as_step, split_step_type
from composable_logs.core.text import as_text
from composable_logs.core.values import convert, flatten


class Backend(BackendHooks):
    """A logger that stores records and leaves gating, reducing and error policy to the manager.

    A subclass supplies `append`. No two hooks run at once, but they may be called from another
    thread. Without a manager, each record is appended as it is logged.
    """

    #: The path that came with the last mark that was saved or restored without a manager.
    checkpoint_path: str | None = None

    def __init__(
        self,
        log_dir: PathText | None = None,
        train_interval: int | None = None,
        test_interval: int | None = None,
        update_interval: int | None = None,
        info_interval: int | None = None,
        exclude_arrays: bool | None = None,
        **options: Unpack[RouteOptions],
    ) -> None:
        super().__init__(
            train_interval, test_interval, update_interval, info_interval, exclude_arrays, **options
        )
        self._dir = None if log_dir is None else local_path("log_dir", log_dir).absolute()
        self._starting = threading.RLock()
        self._alone: Alone | None = None
        self._last_save = -1

    # The scoped interface, for use without a manager.

    def write(self, step_type: str, step: int, data: dict[str, Any]) -> None:
        self._pass(*split_step_type(step_type), None, data, as_step(step))

    def save_data(
        self,
        epoch: int,
        env_step: int,
        gradient_step: int | None = None,
        save_checkpoint_fn: CheckpointFn | None = None,
        *,
        update_step: int | None = None,
    ) -> None:
        counters = as_counters(epoch, env_step, gradient_step, update_step)
        if save_is_due(counters[0], self._last_save, self.save_interval):
            self.checkpoint_path = self._engine().save(counters, save_checkpoint_fn).path
            self._last_save = counters[0]

    def restore_data(self) -> Counters:
        return NO_STATE

    @staticmethod
    def restore_logged_data(log_path: PathText) -> dict[str, Any]:
        return {}

    def flush(self) -> None:
        if self.is_child:
            assert self._link is not None
            self._link.flush()

    def close(self, status: Status = "finished") -> None:
        """End a backend that works alone. A manager ends its own children."""
        with self._starting:
            alone, self._alone = self._alone, None
            if alone is not None and not self.is_child:
                alone.close(status)

    def finalize(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close("finished" if kind is None else "failed")

    def _pass(self, scope: str, axis: str, setting: str | None, data: Any, step: int) -> None:
        def takes(name: str, kind: type) -> bool:
            taken = self.takes(scope, kind, self.exclude_arrays)
            if taken is False:
                self._leave_out(name, f"{type(self).__name__} cannot hold a {kind.__name__}")
            return bool(taken)

        values = convert(flatten(data), takes, self._leave_out, scoped=is_scoped(setting))
        if values:
            moment = as_text(scope), as_text(axis), step, time.time()
            self._engine().log(Record(*moment, tuple(values), tuple(values.values())), setting)

    def _engine(self) -> Alone:
        if self.is_child:
            raise LoggingError(f"this {type(self).__name__} is a child: log through its manager")
        with self._starting:
            if self._alone is None:
                if self.include or self.exclude or self.reduce != "last":
                    raise ConfigError("include, exclude and reduce need a LoggerManager around it")
                self._alone = Alone(self, self._dir)
            return self._alone

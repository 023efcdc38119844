"""The base class of backends: loggers that take whole records."""

import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeAlias, Unpack

from composable_logs.core.base import BaseLogger
from composable_logs.core.errors import ConfigError, LoggingError
from composable_logs.core.gate import is_scoped
from composable_logs.core.mark import NO_STATE, CheckpointFn, Counters, as_counters, as_path
from composable_logs.core.media import Array, Histogram
from composable_logs.core.options import PathText, RouteOptions
from composable_logs.core.record import NUMBERS, Record, as_step, split_step_type
from composable_logs.core.values import as_text, convert, flatten

Status: TypeAlias = Literal["running", "finished", "failed", "interrupted"]


@dataclass(frozen=True)
class RunInfo:
    """What a backend may know of the run that it writes. The params are masked."""

    id: str
    name: str
    experiment_name: str
    params: Mapping[str, Any] = field(default_factory=dict)
    #: The directory of the run; None for a backend that works alone.
    dir: Path | None = None
    #: The directory that holds the runs.
    root_dir: Path | None = None
    #: The same for all jobs of one multirun.
    sweep_id: str | None = None
    rank: int = 0


class Backend(BaseLogger):
    """A logger that stores records and leaves gating, reducing and error policy to the manager.

    A subclass supplies `append`. The manager never calls two hooks at once, but may call them
    from its own thread. Without a manager, each record is appended as it is logged.
    """

    #: The backend's name in `run.json`, and the child's name when it is given none.
    kind: ClassVar[str] = ""
    #: The types of value that `append` gets; others are left out with a warning.
    holds: frozenset[type] = NUMBERS
    #: The most records that wait for one `append`.
    batch_size: int = 1
    #: False for a backend that only shows records, such as the console.
    keeps_records: bool = True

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
        self._dir = None if log_dir is None else Path(log_dir).absolute()
        self._lock = threading.RLock()
        self._started = False
        self._last_save = -1
        #: Set by a manager: hands over the records that still wait for this backend.
        self._drain: Callable[[], None] | None = None

    @property
    def log_dir(self) -> Path:
        """Where this backend writes. It may not exist yet."""
        if self._dir is None:
            name = type(self).__name__
            raise ConfigError(f"{name} needs a directory, as in {name}('out'), or a LoggerManager")
        return self._dir

    @abstractmethod
    def append(self, records: Sequence[Record]) -> None:
        """Store records, in order. If this raises, none of them should be stored."""

    def start(self, run: RunInfo) -> None:
        """Called once, before any record."""

    def write_params(self, params: Mapping[str, Any]) -> None:
        """Called with all of the run's params when a trainer adds to them."""

    def tick(self) -> None:
        """Called about once a second, also when nothing is logged."""

    def sync(self) -> None:
        """Make all that was appended durable."""

    def finish(self, status: Status) -> None:
        """Called once, after the last record."""

    def takes(self, scope: str, kind: type, exclude_arrays: bool) -> bool | None:
        """Whether a type of value is stored; None where it is left out by choice."""
        if kind is Array:
            return None if exclude_arrays else Histogram in self.holds
        return kind in self.holds

    # The rest is the scoped interface, for use without a manager.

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
            with self._lock:
                self._start_alone()
                self._before_change()
                self.sync()
                path = save_checkpoint_fn(*counters) if save_checkpoint_fn else None
                self._store_mark(counters, as_path(path))
                self._last_save = counters[0]

    def restore_data(self) -> Counters:
        return NO_STATE

    @staticmethod
    def restore_logged_data(log_path: PathText) -> dict[str, Any]:
        return {}

    def flush(self) -> None:
        if self._drain:
            self._drain()

    def close(self, status: Status = "finished") -> None:
        """End a backend that works alone. A manager ends its own children."""
        with self._lock:
            if self._started and self._drain is None:
                self._started = False
                self.sync()
                self.finish(status)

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
            moment = (as_text(scope), axis, step, time.time())
            with self._lock:
                self._start_alone()
                self._before_change()
                self._store_record(Record(*moment, tuple(values), tuple(values.values())), setting)

    def _start_alone(self) -> None:
        if self._drain is not None:
            raise LoggingError(f"this {type(self).__name__} is a child: log through its manager")
        if not self._started:
            if self.include or self.exclude or self.reduce != "last":
                raise ConfigError("include, exclude and reduce need a LoggerManager around it")
            name = self._dir.name if self._dir else "run"
            self.start(RunInfo(id=name, name=name, experiment_name=name))
            self._started = True

    def _before_change(self) -> None:
        pass

    def _store_record(self, record: Record, setting: str | None) -> None:
        self.append([record])

    def _store_mark(self, counters: Counters, path: str | None) -> None:
        pass


def save_is_due(epoch: int, last_saved: int, interval: int | None) -> bool:
    """tianshou's rule, except that the default also allows several checkpoints in one epoch."""
    return interval is None or interval <= 1 or epoch - last_saved >= interval

"""The scoped logger interface, which tianshou's trainers call."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import cached_property
from numbers import Number
from typing import Any, Literal, TypeAlias, Unpack, cast, get_args

import numpy as np

from composable_logs.core.errors import Warnings
from composable_logs.core.gate import Gate, repeat_warning, step_back_warning, stream_key
from composable_logs.core.mark import NO_STATE, CheckpointFn, Counters
from composable_logs.core.media import Array
from composable_logs.core.options import CHILD_SCHEMA, PathText, Reducer, RouteOptions
from composable_logs.core.record import DEFAULT_AXIS, DEFAULT_SCOPE, SCOPED, as_step
from composable_logs.core.schema import checked
from composable_logs.core.values import convert, flatten

#: The type of a value that a `BaseLogger` subclass gets in `write`: a number or a numpy array.
VALID_LOG_VALS_TYPE: TypeAlias = int | float | Number | np.number | np.ndarray
#: The same types as a tuple, for `isinstance`.
VALID_LOG_VALS = get_args(VALID_LOG_VALS_TYPE)


class DataScope(StrEnum):
    """tianshou's scopes, as an enum of strings: `TRAIN`, `TEST`, `UPDATE` and `INFO`."""

    TRAIN = "train"
    TEST = "test"
    UPDATE = "update"
    INFO = "info"


class _LastStep:
    """`last_log_<scope>_step`, as a view of that scope's gate."""

    def __init__(self, scope: str) -> None:
        self._stream = (scope, *SCOPED[scope])

    def __get__(self, logger: "BaseLogger", owner: type | None = None) -> int:
        last = logger._last_step(stream_key(*self._stream)) if logger is not None else None
        return -1 if last is None else last

    def __set__(self, logger: "BaseLogger", step: int) -> None:
        logger._gate(*self._stream).move(step)


class BaseLogger(ABC):
    """A logger with a gate for each scope. Any subclass is a valid child of a `LoggerManager`.

    A setting that is not given has the default below, or the manager's value under a manager.
    The manager applies `root_dir`, `include`, `exclude`, `reduce`, `on_error`, `background`
    and `system`.
    """

    train_interval: int = 1000
    test_interval: int = 1
    update_interval: int = 1000
    info_interval: int = 1
    exclude_arrays: bool = True
    interval: int = 1
    save_interval: int | None = 1
    flush_secs: float = 5.0
    root_dir: PathText | None = None
    include: Sequence[str] | str | None = None
    exclude: Sequence[str] | str | None = None
    reduce: Reducer | Mapping[str, Reducer] = "last"
    on_error: Literal["continue", "raise"] = "continue"
    background: bool = False
    system: bool = False

    last_log_train_step = _LastStep("train")
    last_log_training_step = _LastStep("training")
    last_log_test_step = _LastStep("test")
    last_log_update_step = _LastStep("update")
    last_log_info_step = _LastStep("info")

    def __init__(
        self,
        train_interval: int | None = None,
        test_interval: int | None = None,
        update_interval: int | None = None,
        info_interval: int | None = None,
        exclude_arrays: bool | None = None,
        **options: Unpack[RouteOptions],
    ) -> None:
        given = {
            "train_interval": train_interval,
            "test_interval": test_interval,
            "update_interval": update_interval,
            "info_interval": info_interval,
            "exclude_arrays": exclude_arrays,
            **options,
        }
        given = {key: value for key, value in given.items() if value is not None}
        for key, value in checked("", given, CHILD_SCHEMA).items():
            setattr(self, key, value)

    @property
    def training_interval(self) -> int:
        """tianshou 2's name for `train_interval`."""
        return self.train_interval

    @training_interval.setter
    def training_interval(self, interval: int) -> None:
        self.train_interval = interval

    @abstractmethod
    def write(self, step_type: str, step: int, data: dict[str, Any]) -> None:
        """Store `data` at `step`, with no gate. `step_type` is `"scope/axis"`."""

    @abstractmethod
    def save_data(
        self,
        epoch: int,
        env_step: int,
        gradient_step: int,
        save_checkpoint_fn: CheckpointFn | None = None,
    ) -> None:
        """Note a checkpoint, which `save_checkpoint_fn` writes."""

    @abstractmethod
    def restore_data(self) -> Counters:
        """The epoch, env step and gradient step of the last checkpoint, or three zeros."""

    @staticmethod
    @abstractmethod
    def restore_logged_data(log_path: PathText) -> dict[str, Any]:
        """What is stored at a path, as `{scope: {axis: array, name: array}}`."""

    def finalize(self) -> None:  # noqa: B027
        """Release what the logger holds open."""

    def prepare_dict_for_logging(self, log_data: Any) -> dict[str, VALID_LOG_VALS_TYPE]:
        """A new flat dict of the numbers, and of the arrays unless they are excluded."""
        values = convert(
            flatten(log_data),
            lambda _, kind: kind is Array and not self.exclude_arrays,
            self._leave_out,
            scoped=True,
        )
        return {k: v.data if isinstance(v, Array) else cast(float, v) for k, v in values.items()}

    def log_train_data(self, log_data: Any, step: int) -> None:
        self._log_gated("train", *SCOPED["train"], log_data, step)

    def log_training_data(self, log_data: Any, step: int) -> None:
        self._log_gated("training", *SCOPED["training"], log_data, step)

    def log_test_data(self, log_data: Any, step: int) -> None:
        self._log_gated("test", *SCOPED["test"], log_data, step)

    def log_update_data(self, log_data: Any, step: int) -> None:
        self._log_gated("update", *SCOPED["update"], log_data, step)

    def log_info_data(self, log_data: Any, step: int) -> None:
        self._log_gated("info", *SCOPED["info"], log_data, step)

    def log(self, data: Any, step: int, scope: str = DEFAULT_SCOPE) -> None:
        """Log any other metrics, on the axis `step`."""
        self._log_gated(scope, DEFAULT_AXIS, "interval", data, step)

    def _log_gated(self, scope: str, axis: str, setting: str, data: Any, step: int) -> None:
        step = as_step(step)
        gate = self._gate(scope, axis, setting)
        if gate.opens(step):
            self._pass(scope, axis, setting, data, step)
            gate.move(step)
            gate.names = _names_in(data) if gate.ordered else None
        elif step == gate.last and gate.names is not None:
            flat = flatten(data)
            if new := {name: value for name, value in flat.items() if name not in gate.names}:
                self._pass(scope, axis, setting, new, step)
                gate.names.update(new)
            if gate.interval == 1 and (repeated := flat.keys() - new.keys()):
                message = repeat_warning(scope, setting, min(repeated), step)
                self._gate_warnings.once(message, f"repeat {scope}")
        elif gate.ordered and gate.last is not None and step < gate.last:
            message = step_back_warning(scope, setting, gate.last, step)
            self._gate_warnings.once(message, f"step back {scope}")

    def _pass(self, scope: str, axis: str, setting: str, data: Any, step: int) -> None:
        self.write(f"{scope}/{axis}", step, self.prepare_dict_for_logging(data))

    def _gate(self, scope: str, axis: str, setting: str) -> Gate:
        gate = self._gates.setdefault(stream_key(scope, axis, setting), Gate(setting, 0))
        gate.interval = getattr(self, setting)
        gate.move(gate.last)
        return gate

    def _last_step(self, key: str) -> int | None:
        return gate.last if (gate := self._gates.get(key)) else None

    def _leave_out(self, name: str, why: str) -> None:
        self._gate_warnings.once(f"{name!r} is left out: {why}", f"refused {name}")

    # Made on first use, so that a subclass which skips `super().__init__()` works too.
    @cached_property
    def _gates(self) -> dict[str, Gate]:
        return {}

    @cached_property
    def _gate_warnings(self) -> Warnings:
        return Warnings()


def _names_in(data: Any) -> set[str] | None:
    try:
        return set(flatten(data))
    except (TypeError, ValueError):  # a subclass may prepare payloads of its own kind
        return None


class LazyLogger(BaseLogger):
    """A logger that does nothing."""

    def write(self, step_type: str, step: int, data: dict[str, Any]) -> None:
        pass

    def save_data(
        self,
        epoch: int,
        env_step: int,
        gradient_step: int,
        save_checkpoint_fn: CheckpointFn | None = None,
    ) -> None:
        pass

    def restore_data(self) -> Counters:
        return NO_STATE

    @staticmethod
    def restore_logged_data(log_path: PathText) -> dict[str, Any]:
        return {}

    def _log_gated(self, scope: str, axis: str, setting: str, data: Any, step: int) -> None:
        pass

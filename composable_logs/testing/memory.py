"""A backend that keeps everything in lists."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from composable_logs.core.backend import RunInfo, Status
from composable_logs.core.errors import suggest
from composable_logs.core.record import EVERYTHING, Record, Value, series_name
from composable_logs.loggers.backend import Backend


class MemoryLogger(Backend):
    """A backend for tests, which has each record in memory as soon as it is logged.

    Use it as a manager's child, or alone in the place of a manager. It restores nothing.
    """

    kind = "memory"
    holds = EVERYTHING
    #: The run's params, with secrets masked.
    params: Mapping[str, Any] = {}
    #: `running`, and after the close `finished`, `failed` or `interrupted`.
    status: Status = "running"

    @cached_property
    def records(self) -> list[Record]:
        """Every `Record` so far, in the order logged."""
        return []

    def points(self, series: str) -> list[tuple[int, Value]]:
        """The `(step, value)` pairs of a series such as `train/reward`, in the order logged.

        A series from `log()` with no scope has just its name. An unknown one raises `KeyError`.
        """
        found = points_of(self.records)
        if series not in found:
            raise KeyError(f"nothing was logged as {series!r}. {suggest(series, found)}")
        return found[series]

    def start(self, run: RunInfo) -> None:
        self.params = run.params

    def write_params(self, params: Mapping[str, Any]) -> None:
        self.params = params

    def append(self, records: Sequence[Record]) -> None:
        self.records.extend(records)

    def finish(self, status: Status) -> None:
        self.status = status


def points_of(records: Sequence[Record]) -> dict[str, list[tuple[int, Value]]]:
    found: dict[str, list[tuple[int, Value]]] = {}
    for record in records:
        for name, value in record.items():
            found.setdefault(series_name(record.scope, name), []).append((record.step, value))
    return found

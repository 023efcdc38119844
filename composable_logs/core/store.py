"""The base class of backends that can be read back and rewound."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

from composable_logs.core import disk
from composable_logs.core.backend import Backend
from composable_logs.core.gate import split_stream_key, stream_key
from composable_logs.core.mark import NO_STATE, Counters, Mark, MarkLog, Position, Saved
from composable_logs.core.options import PathText
from composable_logs.core.record import Record, series_name, usual_gate
from composable_logs.core.series import Series, to_scoped_arrays, to_series

#: The least `exactness` of a store that keeps numbers and wall times as they are.
EXACT = 3


class Store(Backend):
    """A backend that takes part in exact resume.

    A subclass supplies `append`, `position`, `truncate` and `read`, and the last must work
    without `start`. Marks are kept for it, in a file in `log_dir`.
    """

    batch_size = 256
    #: Stores with a higher number lose less, and are read and copied from first.
    exactness: ClassVar[int] = 0

    #: The path that came with the last mark that was saved or restored without a manager.
    checkpoint_path: str | None = None
    #: False while a resumed attempt must leave the files as they are.
    may_write = True

    _log: MarkLog | None = None
    _mark: Mark | None = None
    _rewind_to: Saved | None = None

    @abstractmethod
    def position(self) -> Position:
        """How much is stored, as counts that grow with `append`, such as `{"rows": 12}`."""

    @abstractmethod
    def truncate(self, position: Position) -> None:
        """Set aside all that was appended after `position`. A missing count is zero."""

    @abstractmethod
    def read(
        self, since: Position | None = None, until: Position | None = None
    ) -> Iterator[Record]:
        """The records between two positions, or all. Each scope's come in the order logged."""

    def series(self, wanted: Callable[[str], bool] | None = None) -> list[Series]:
        """The stored series, or those whose series name is `wanted`."""
        found = to_series(self.read())
        return [s for s in found if wanted is None or wanted(series_name(s.scope, s.name))]

    def mark_log(self, name: str = "") -> MarkLog:
        """The marks, as the child called `name` sees them."""
        if self._log is None or self._log.owner != name:
            self._log = MarkLog(self.log_dir / f".{self.kind or 'store'}-marks", name)
        return self._log

    def unmarked_counters(self) -> Counters | None:
        """Where to carry on in a directory that has records and no marks, if it can."""
        return None

    def last_steps(self) -> dict[tuple[str, str, str], int]:
        """The last stored step of each gated scope, axis and gate."""
        last = {(record.scope, record.axis): record.step for record in self.read()}
        return {(*key, gate): step for key, step in last.items() if (gate := usual_gate(*key))}

    @classmethod
    def restore_logged_data(cls, log_path: PathText) -> dict[str, Any]:
        """What is stored in this backend's directory, or in that of a run which used it."""
        in_run = Path(log_path, cls.kind)
        return to_scoped_arrays(cls(in_run if in_run.is_dir() else log_path).read())

    # The rest is resuming without a manager.

    def restore_data(self) -> Counters:
        with self._lock:
            history = self.mark_log().read()
            self._gates.clear()
            if not history:
                if (counters := self.unmarked_counters()) is None:  # start again from zero
                    self._rewind_to = Saved(Mark("", *NO_STATE, positions={"": {}}))
                else:
                    for stream, step in self.last_steps().items():
                        self._gate(*stream).move(step)
                return counters or NO_STATE
            self._rewind_to = saved = history[-1]
            self._mark, self.checkpoint_path = saved.mark, saved.mark.path
            self._last_save = saved.mark.epoch
            lasts = {key: state["last"] for key, state in saved.mark.gates.get("", {}).items()}
            lasts |= {stream_key(r.scope, r.axis, gate): r.step for r, gate in saved.late}
            for key, last in lasts.items():
                scope, axis, gate = split_stream_key(key)
                if gate:
                    self._gate(scope, axis, gate).move(last)
            return saved.mark.counters

    def _before_change(self) -> None:
        disk.make_dir(self.log_dir)
        if saved := self._rewind_to:
            self.truncate(saved.mark.positions.get("", self.position()))
            if saved.late:
                self.append([record for record, _ in saved.late])
            self._rewind_to = None

    def _store_record(self, record: Record, setting: str | None) -> None:
        if self._mark and self._mark.covers(record):
            self.mark_log().add_late(self._mark, record, setting)
        self.append([record])

    def _store_mark(self, counters: Counters, path: str | None) -> None:
        self.sync()
        mark = Mark.of_counters(counters)
        mark.wall_time, mark.path = time.time(), path
        mark.positions[""] = self.position()
        mark.gates[""] = {key: {"last": gate.last} for key, gate in self._gates.items()}
        self.mark_log().add(mark)
        self._mark, self.checkpoint_path = mark, path

"""The base class of backends that can be read back and rewound."""

from pathlib import Path
from typing import Any

from composable_logs.core.backend import StoreHooks
from composable_logs.core.mark import NO_STATE, Counters
from composable_logs.core.options import PathText
from composable_logs.core.series import Series, Wanted, to_scoped_arrays, to_series
from composable_logs.formats.cursors import CursorFile
from composable_logs.loggers.backend import Backend


class Store(Backend, StoreHooks):
    """A backend that takes part in exact resume.

    A subclass supplies `append`, `position`, `truncate` and `read`, and the last must work
    without `start`. Its position at each mark is kept for it, in a file in `log_dir`.
    """

    def series(self, wanted: Wanted = None) -> list[Series]:
        """The stored series, or those whose series name is `wanted`."""
        return to_series(self.read(), wanted)

    @classmethod
    def restore_logged_data(cls, log_path: PathText) -> dict[str, Any]:
        """What is stored in this backend's directory, or in that of a run which used it."""
        in_run = Path(log_path, cls.kind)
        return to_scoped_arrays(cls(in_run if in_run.is_dir() else log_path).read())

    def restore_data(self) -> Counters:
        """Without a manager: go back to the last checkpoint, once there is something to write."""
        if self.is_child:
            marks = CursorFile(self.log_dir, self.kind).read().marks()
            return marks[-1].counters if marks else NO_STATE
        engine = self._engine()
        mark, counters = engine.restore(self)
        self._gates.clear()
        for scope, axis, gate, last in engine.last_steps():
            self._gate(scope, axis, gate).move(last)
        if mark:
            self.checkpoint_path, self._last_save = mark.path, mark.epoch
        return counters

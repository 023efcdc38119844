"""`pandas/<scope>_log.csv` and `pandas/<scope>_log.pkl`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from composable_logs.core import disk
from composable_logs.core.backend import Status
from composable_logs.core.mark import Counters, Position
from composable_logs.core.record import Record
from composable_logs.core.series import as_row
from composable_logs.loggers.csv import CsvLogger


class PandasLogger(CsvLogger):
    """Rows by scope in `.data`, appended to CSV files, and pickled as DataFrames at the end.

    The pickles are for people to load. This class reads only the CSV files.
    """

    kind = "pandas"
    exactness = 3
    _suffix = "_log.csv"
    _indexed = True
    _rows: defaultdict[str, list[dict[str, Any]]] | None = None

    @property
    def data(self) -> defaultdict[str, list[dict[str, Any]]]:
        """The rows of each scope, each with its step under the axis's name."""
        self.flush()
        if self._rows is None:
            self._rows = defaultdict(list)
            self._remember(self.read() if self._dir else ())
        return self._rows

    def append(self, records: Sequence[Record]) -> None:
        super().append(records)
        self._remember(records)

    def truncate(self, position: Position) -> None:
        for name, count in self.position().items():
            if count > position.get(name, 0):
                (self.log_dir / name).with_suffix(".pkl").unlink(missing_ok=True)
                self._rows = None
        super().truncate(position)

    def unmarked_counters(self) -> Counters:
        last = {scope: step for (scope, _, _), step in self.last_steps().items()}
        env_step = max(last.get("train", 0), last.get("training", 0))
        return last.get("info", 0), env_step, last.get("update", 0)

    def finish(self, status: Status) -> None:
        if not self.may_write:
            return
        import pandas as pd

        for name in self._files():
            frame = pd.DataFrame(map(as_row, self._decode(name, 0, None))).rename_axis("index")
            with disk.replacing((self.log_dir / name).with_suffix(".pkl")) as file:
                frame.to_pickle(file)

    def _remember(self, records: Iterable[Record]) -> None:
        if self._rows is not None:
            for record in records:
                self._rows[record.scope].append(as_row(record))

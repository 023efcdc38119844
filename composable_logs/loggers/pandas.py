"""`pandas/<scope>_log.csv` and `pandas/<scope>_log.pkl`."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from composable_logs.core import disk
from composable_logs.core.backend import Status
from composable_logs.core.columns import NumberColumns
from composable_logs.core.mark import Counters, Position
from composable_logs.core.record import Record, usual_gate
from composable_logs.core.series import as_row
from composable_logs.loggers.csv import CsvLogger
from composable_logs.readers.csv import PandasReader

_ROWS_AT_ONCE = 4096


class PandasLogger(CsvLogger):
    """Rows by scope in `.data`, appended to CSV files, and pickled as DataFrames at the end.

    The pickles are for people to load. This class reads only the CSV files.
    """

    _reader_class = PandasReader
    kind, exactness = PandasReader.kind, PandasReader.exactness
    _rows: defaultdict[str, list[dict[str, Any]]] | None = None

    @property
    def data(self) -> defaultdict[str, list[dict[str, Any]]]:
        """The rows of each scope, each with its step under the axis's name."""
        self.flush()
        with self._rows_lock:
            if self._rows is None:
                self._rows = defaultdict(list)
                self._remember(self.read() if self._dir or self._link else ())
            return self._rows

    def append(self, records: Sequence[Record]) -> None:
        with self._rows_lock:
            super().append(records)
            self._remember(records)

    def append_columns(self, columns: NumberColumns) -> bool:
        with self._rows_lock:
            return self._rows is None and super().append_columns(columns)

    def truncate(self, position: Position) -> None:
        with self._rows_lock:
            for name, count in self.position().items():
                if not count or count > position.get(name, 0):
                    (self.log_dir / name).with_suffix(".pkl").unlink(missing_ok=True)
                    self._rows = None
            super().truncate(position)

    def unmarked_counters(self) -> Counters:
        last = {r.scope: r.step for r in self.read() if usual_gate(r.scope, r.axis)}
        env_step = max(last.get("train", 0), last.get("training", 0))
        return last.get("info", 0), env_step, last.get("update", 0)

    def finish(self, status: Status) -> None:
        if not self.may_write:
            return
        super().finish(status)
        import pandas as pd

        reader = self.own_reader()
        for name in reader.files():
            parts = [pd.DataFrame(rows) for rows in self._as_rows(reader.records_in(name))]
            frame = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame([])
            with disk.replacing((self.log_dir / name).with_suffix(".pkl")) as file:
                frame.rename_axis("index").to_pickle(file)

    def _as_rows(self, records: Iterator[Record]) -> Iterator[list[dict[str, Any]]]:
        """A part at a time, as dicts take ten times the room of a DataFrame."""
        while rows := [*map(as_row, islice(records, _ROWS_AT_ONCE))]:
            self._report_progress()
            yield rows

    def _remember(self, records: Iterable[Record]) -> None:
        if self._rows is not None:
            for record in records:
                self._rows[record.scope].append(as_row(record))

    @cached_property
    def _rows_lock(self) -> threading.RLock:
        return threading.RLock()

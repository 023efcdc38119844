"""Reading `file/`: d3rlpy's layout."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from composable_logs.core.errors import LoggingError
from composable_logs.core.record import Record, Value, series_name
from composable_logs.core.series import Series, Wanted, to_series
from composable_logs.formats import cells
from composable_logs.formats.metric_files import EPOCH_FILE, EPOCH_SERIES, NAMES_FILE, MetricFiles
from composable_logs.readers.base import Reader
from composable_logs.readers.rows import has_mac_line_ends, read_numbers, snapshot, whole_rows
from composable_logs.readers.sheet import read_sheet

_ROW = re.compile(r"-?\d+ -?\d+ \S+")
_IN_OUR_DIALECT = re.compile(rb'"?-?\d+"?,"?-?\d+"?,[^,]+')


class FileReader(Reader):
    """A headerless `epoch,step,value` file for each series. It has no wall times."""

    kind = "file"
    exactness = 2
    _layout: MetricFiles | None = None

    def files(self) -> list[str]:
        return self._glob("*.csv") + [EPOCH_FILE] * (self.dir / EPOCH_FILE).exists()

    def frames(self, name: str) -> Iterator[bytes]:
        next(self._decode(name), None)  # refuses a file that holds something else
        return self._rows(name)

    def names_file(self) -> Path:
        return self.dir / NAMES_FILE

    def series(self, wanted: Wanted = None) -> list[Series]:
        found = []
        for name in self.files():
            key = self._series_in(name)
            if key is None or (wanted and not wanted(series_name(key[0], key[2]))):
                continue
            table = read_numbers(snapshot(self.dir / name), b"", 3, 1)
            if table is None or np.isnan(table[1]).any():
                found += to_series(record for _, record in self._decode(name))
            elif len(steps := table[0]):
                no_times = np.full(len(steps), math.nan)
                found.append(Series(key[0], key[1], key[2], steps, no_times, table[1][2].copy()))
        return found

    def _assemble(self, records: Iterator[Record]) -> Iterator[Record]:
        """The points put together again into records, in the order of their steps."""
        merged: dict[tuple[int, str, str, int], dict[str, Value]] = defaultdict(dict)
        repeats: Counter[tuple[Any, ...]] = Counter()
        for scope, axis, step, _, (name,), (value,) in records:
            repeats[scope, axis, step, name] += 1
            merged[step, scope, axis, repeats[scope, axis, step, name]][name] = value
        for (step, scope, axis, _), values in sorted(merged.items()):
            yield Record(scope, axis, step, math.nan, tuple(values), tuple(values.values()))

    def _decode(self, name: str) -> Iterator[tuple[int, Record]]:
        if (key := self._series_in(name)) is None:
            return
        path = self.dir / name
        for place, row in enumerate(self._rows(name)):
            try:
                _, step, cell = cells.split(row)
                value = int(cell) if cell.lstrip("-").isdecimal() else float(cell)
                record = Record(key[0], key[1], cells.read_step(step), math.nan, key[2:], (value,))
            except ValueError as error:
                raise LoggingError(
                    f"{path}, row {place + 1}: expected epoch,step,value, with decimal points, "
                    f"and found {row[:80]!r} ({error})"
                ) from error
            yield place, record

    def _rows(self, name: str) -> Iterator[bytes]:
        path = self.dir / name
        data = snapshot(path)
        if self._series_in(name) is None or _is_in_our_dialect(data, path):
            return whole_rows(data, path)
        sheet = read_sheet(data, path, is_metric_row, "row of epoch,step,value")
        return (cells.join(map(cells.quote, row)) for row in sheet.cells.tolist())

    def _series_in(self, name: str) -> tuple[str, ...] | None:
        if name == EPOCH_FILE:
            return EPOCH_SERIES
        if self._layout is None or self._layout.labels.key(name) is None:  # it may be new
            self._layout = MetricFiles(self.dir)
        return self._layout.series_in(name)


def is_metric_row(row: list[str]) -> bool:
    return bool(_ROW.fullmatch(" ".join(row).rstrip()))


def _is_in_our_dialect(data: bytes, path: Path) -> bool:
    if has_mac_line_ends(data):
        return False
    first = next(whole_rows(data, path), None)
    return first is None or bool(_IN_OUR_DIALECT.fullmatch(first))

"""`file/`: d3rlpy's layout."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from composable_logs.core.backend import RunInfo
from composable_logs.core.file_store import Chunks, FileStore
from composable_logs.core.mark import Position
from composable_logs.core.media import Array, Histogram
from composable_logs.core.record import DEFAULT_AXIS, DEFAULT_SCOPE, Record, Value, series_name
from composable_logs.core.series import Series, to_series
from composable_logs.formats import metric_files
from composable_logs.formats.metric_files import GRADIENT_HEADER, GRADIENT_SCOPE, MetricFiles
from composable_logs.formats.rows import read_numbers, whole_rows

# d3rlpy has the epoch in every row and no file for it, so that series is kept out of sight.
_EPOCH_FILE = ".epoch"
_EPOCH = (DEFAULT_SCOPE, DEFAULT_AXIS, "epoch")


class FileLogger(FileStore):
    """A headerless `epoch,step,value` file for each series. It holds no wall times."""

    kind = "file"
    exactness = 2
    _epoch = 0

    def start(self, run: RunInfo) -> None:
        if not (self.log_dir / "params.json").exists():
            self.write_params(run.params)

    def write_params(self, params: Mapping[str, Any]) -> None:
        self._layout.write_params(params)

    def takes(self, scope: str, kind: type, exclude_arrays: bool) -> bool | None:
        if scope == GRADIENT_SCOPE and kind is Array:
            return True
        return super().takes(scope, kind, exclude_arrays)

    def sync(self) -> None:
        self._layout.labels.sync()
        super().sync()

    def read(
        self, since: Position | None = None, until: Position | None = None
    ) -> Iterator[Record]:
        """The points put together again into records, in the order of their steps."""
        merged: dict[tuple[int, str, str, int], dict[str, Value]] = defaultdict(dict)
        repeats: Counter[tuple[Any, ...]] = Counter()
        for scope, axis, step, _, (name,), (value,) in super().read(since, until):
            repeats[scope, axis, step, name] += 1
            merged[step, scope, axis, repeats[scope, axis, step, name]][name] = value
        for (step, scope, axis, _), values in sorted(merged.items()):
            yield Record(scope, axis, step, math.nan, tuple(values), tuple(values.values()))

    def series(self, wanted: Callable[[str], bool] | None = None) -> list[Series]:
        found = []
        for name in self._files():
            key = self._series_in(name)
            if key is None or (wanted and not wanted(series_name(key[0], key[2]))):
                continue
            table = read_numbers(self.log_dir / name, b"", 3, 1)
            if table is None or np.isnan(table[1]).any():
                found += to_series(self._decode(name, 0, None))
            elif len(steps := table[0]):
                no_times = np.full(len(steps), math.nan)
                found.append(Series(key[0], key[1], key[2], steps, no_times, table[1][2].copy()))
        return found

    def _files(self) -> list[str]:
        return self._glob("*.csv") + [_EPOCH_FILE] * (self.log_dir / _EPOCH_FILE).exists()

    def _frames(self, name: str) -> Iterator[bytes]:
        next(self._decode(name, 0, 1), None)  # refuses a file that was saved in another dialect
        return whole_rows(self.log_dir / name)

    def _encode(self, records: Sequence[Record]) -> Chunks:
        rows: dict[str, list[bytes]] = defaultdict(list)
        stored, files = self.position(), self._file_of
        for record in records:
            epoch = self._epoch_of(record)
            for name, value in record.items():
                if isinstance(value, Histogram):
                    file = self._layout.gradient_file(name)
                    if file not in stored and file not in rows:
                        rows[file].append(GRADIENT_HEADER)
                    rows[file].append(metric_files.gradient_row(epoch, record.step, value))
                    continue
                if (key := (record.scope, record.axis, name)) not in files:
                    files[key] = self._layout.metric_file(name, record.scope, record.axis)
                rows[files[key]].append(metric_files.metric_row(epoch, record.step, value))
        return {name: (b"".join(lines), len(lines)) for name, lines in rows.items()}

    def _epoch_of(self, record: Record) -> int:
        if record.scope == GRADIENT_SCOPE:  # they follow the metrics of the same commit
            return self._epoch
        epoch = record.values[record.names.index("epoch")] if "epoch" in record.names else None
        if isinstance(epoch, int | float) and abs(epoch) < 2**63:
            self._epoch = int(epoch)
            return self._epoch
        return record.step if record.axis == "epoch" else 0

    def _decode(self, name: str, start: int, stop: int | None) -> Iterator[Record]:
        if key := self._series_in(name):
            for step, value in metric_files.read_metric(self.log_dir / name, start, stop):
                yield Record(key[0], key[1], step, math.nan, key[2:], (value,))

    def _series_in(self, name: str) -> tuple[str, ...] | None:
        return _EPOCH if name == _EPOCH_FILE else self._layout.series_in(name)

    def _forget(self) -> None:
        vars(self).pop("_layout", None)
        vars(self).pop("_file_of", None)

    @cached_property
    def _layout(self) -> MetricFiles:
        return MetricFiles(self.log_dir)

    @cached_property
    def _file_of(self) -> dict[tuple[str, str, str], str]:
        return {_EPOCH: _EPOCH_FILE}

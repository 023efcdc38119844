"""`file/`: d3rlpy's layout."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import add
from typing import Any

from composable_logs.core import disk
from composable_logs.core.backend import RunInfo, Status
from composable_logs.core.columns import NumberColumns
from composable_logs.core.media import Array, Histogram
from composable_logs.core.record import Record
from composable_logs.formats import metric_files
from composable_logs.formats.metric_files import (
    EPOCH_FILE,
    EPOCH_SERIES,
    GRADIENT_HEADER,
    GRADIENT_SCOPE,
    MetricFiles,
)
from composable_logs.loggers.file_store import Chunks, FileStore
from composable_logs.readers.file import FileReader


class FileLogger(FileStore):
    """A headerless `epoch,step,value` file for each series. It holds no wall times."""

    _reader_class = FileReader
    kind, exactness = FileReader.kind, FileReader.exactness
    _epoch = 0

    def start(self, run: RunInfo) -> None:
        super().start(run)
        self._params = run.params
        self._restore_params()

    def write_params(self, params: Mapping[str, Any]) -> None:
        self._params = params
        if self._link is None:
            disk.make_dir(self.log_dir)
        metric_files.write_params(self.log_dir, params)

    def finish(self, status: Status) -> None:
        if self.may_write:
            self._restore_params()

    def _restore_params(self) -> None:
        if not (self.log_dir / metric_files.PARAMS_FILE).exists():
            self.write_params(self._params)

    def takes(self, scope: str, kind: type, exclude_arrays: bool) -> bool | None:
        if scope == GRADIENT_SCOPE and kind is Array:
            return True
        return super().takes(scope, kind, exclude_arrays)

    def _encode(self, records: Sequence[Record]) -> Chunks:
        rows: dict[str, list[bytes]] = defaultdict(list)
        stored, files = self._measured(), self._file_of
        for record in records:
            epoch = self._epoch_of(record)
            for name, value in record.items():
                if isinstance(value, Histogram):
                    file = self._layout.gradient_file(name)
                    if file not in stored and file not in rows:
                        rows[file].append(GRADIENT_HEADER)
                    rows[file].append(metric_files.gradient_row(epoch, record.step, value))
                    continue
                key = record.scope, record.axis, name
                rows[files.get(key) or self._file(*key)].append(
                    metric_files.metric_row(epoch, record.step, value)
                )
        return {name: (b"".join(lines), len(lines)) for name, lines in rows.items()}

    def _encode_columns(self, columns: NumberColumns) -> Chunks:
        if columns.scope == GRADIENT_SCOPE or "epoch" in columns.names:
            return {}
        steps = columns.steps.tolist()
        starts = [f"{step if columns.axis == 'epoch' else 0},{step}," for step in steps]
        chunks = {}
        for name, values in zip(columns.names, columns.values, strict=True):
            text = "\n".join(map(add, starts, map(repr, values.tolist()))) + "\n"
            chunks[self._file(columns.scope, columns.axis, name)] = text.encode(), len(steps)
        return chunks

    def _file(self, scope: str, axis: str, name: str) -> str:
        if (key := (scope, axis, name)) not in self._file_of:
            self._file_of[key] = self._layout.metric_file(name, scope, axis)
        return self._file_of[key]

    def _epoch_of(self, record: Record) -> int:
        if record.scope == GRADIENT_SCOPE:  # they follow the metrics of the same commit
            return self._epoch
        epoch = record.values[record.names.index("epoch")] if "epoch" in record.names else None
        if isinstance(epoch, int | float) and abs(epoch) < 2**63:
            self._epoch = int(epoch)
            return self._epoch
        return record.step if record.axis == "epoch" else 0

    def _forget(self) -> None:
        vars(self).pop("_layout", None)
        vars(self).pop("_file_of", None)

    @cached_property
    def _layout(self) -> MetricFiles:
        return MetricFiles(self.log_dir)

    @cached_property
    def _file_of(self) -> dict[tuple[str, str, str], str]:
        return {EPOCH_SERIES: EPOCH_FILE}

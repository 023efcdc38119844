"""`csv/<scope>.csv`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from composable_logs.core.file_store import Chunks, FileStore
from composable_logs.core.record import NUMBERS, Record, series_name
from composable_logs.core.series import Series
from composable_logs.formats.labels import Labels, file_stem, fold_case
from composable_logs.formats.table import Table


class CsvLogger(FileStore):
    """A wide CSV file for each scope: the axis, `wall_time`, then a column a metric."""

    kind = "csv"
    holds = NUMBERS | {str}
    exactness = 4
    _suffix = ".csv"
    _indexed = False

    def sync(self) -> None:
        self._labels.sync()
        super().sync()

    def series(self, wanted: Callable[[str], bool] | None = None) -> list[Series]:
        def is_wanted(scope: str, name: str) -> bool:
            return wanted is None or wanted(series_name(scope, name))

        return [
            series
            for table in map(self._table, self._files())
            if any(is_wanted(table.scope, name) for name in table.names)
            for series in table.series()
            if is_wanted(series.scope, series.name)
        ]

    def _files(self) -> list[str]:
        return self._glob(f"*{self._suffix}")

    def _frames(self, name: str) -> Iterator[bytes]:
        return self._table(name).rows()

    def _kept_frames(self, name: str, keep: int) -> Iterator[bytes]:
        return self._table(name).first_rows(keep)

    def _decode(self, name: str, start: int, stop: int | None) -> Iterator[Record]:
        return self._table(name).records(start, stop)

    def _encode(self, records: Sequence[Record]) -> Chunks:
        streams = defaultdict(list)
        for record in records:
            streams[record[:2]].append(record)
        rows, chunks = self.position(), {}
        for (scope, axis), batch in streams.items():
            name = self._labels.label((scope, axis), file_stem(scope), self._suffix)
            chunks[name] = self._table(name).encode(batch, rows.get(name, 0))
        return chunks

    def _forget(self) -> None:
        self._tables.clear()
        vars(self).pop("_labels", None)

    def _table(self, name: str) -> Table:
        if name not in self._tables:
            key = self._labels.key(name)
            scope, axis = key or (name.removesuffix(self._suffix), None)
            self._tables[name] = Table(self.log_dir / name, scope, axis, self._indexed)
        return self._tables[name]

    @cached_property
    def _tables(self) -> dict[str, Table]:
        return {}

    @cached_property
    def _labels(self) -> Labels:
        labels = Labels(self.log_dir / f".{self.kind}-names", fold_case)
        for name in self._files():
            if labels.key(name) is None:
                table = Table(self.log_dir / name, name[: -len(self._suffix)], None, self._indexed)
                labels.adopt((table.scope, table.axis), name)
        return labels

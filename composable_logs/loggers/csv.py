"""`csv/<scope>.csv`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from io import BufferedReader
from itertools import groupby
from operator import itemgetter
from typing import ClassVar

from composable_logs.core.backend import Status
from composable_logs.core.columns import NumberColumns
from composable_logs.core.record import Record
from composable_logs.formats.labels import Labels, file_stem
from composable_logs.formats.sums import Extent
from composable_logs.formats.table import TableWriter, written_rows
from composable_logs.loggers.file_store import Chunks, FileStore
from composable_logs.readers.csv import CsvReader


class CsvLogger(FileStore):
    """A wide CSV file for each scope: the axis, `wall_time`, then a column a metric."""

    _reader_class: ClassVar[type[CsvReader]] = CsvReader
    kind, holds, exactness = CsvReader.kind, CsvReader.holds, CsvReader.exactness

    def own_reader(self) -> CsvReader:
        return self._reader_class(self.log_dir, self.kind)

    def finish(self, status: Status) -> None:
        for name in list(self._measured()) if self.may_write else ():
            self._table(name).tidy()

    def _frames(self, file: BufferedReader) -> Iterator[bytes]:
        return written_rows(file)

    def _as_it_was(self, name: str, keep: int) -> Iterator[bytes] | None:
        return self._table(name).first_rows(keep)

    def _encode(self, records: Sequence[Record]) -> Chunks:
        streams: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for stream, group in groupby(records, itemgetter(0, 1)):
            streams[stream] += group
        chunks = {}
        for stream, batch in streams.items():
            name, rows = self._file_of(stream)
            chunks[name] = self._table(name).encode(batch, rows)
        return chunks

    def _encode_columns(self, columns: NumberColumns) -> Chunks:
        name, rows = self._file_of((columns.scope, columns.axis))
        chunk = self._table(name).encode_columns(columns, rows)
        return {name: chunk} if chunk else {}

    def _file_of(self, stream: tuple[str, str]) -> tuple[str, int]:
        """The file of a scope and axis, and the rows that it has."""
        name = self._labels.label(stream, file_stem(stream[0]), self._reader_class.suffix)
        extent = self._measured().get(name, Extent())
        self._expect_size(name, extent.size)
        return name, extent.frames

    def _forget(self) -> None:
        self._tables.clear()
        vars(self).pop("_labels", None)

    def _table(self, name: str) -> TableWriter:
        if name not in self._tables:
            _, axis = self._labels.key(name) or ()
            indexed, rewrite = self._reader_class.indexed, partial(self._rewrite, name)
            self._tables[name] = TableWriter(self.log_dir / name, axis, indexed, rewrite)
        return self._tables[name]

    @cached_property
    def _tables(self) -> dict[str, TableWriter]:
        return {}

    @cached_property
    def _labels(self) -> Labels:
        return self.own_reader().labels()

"""Reading `csv/` and `pandas/`."""

from collections.abc import Iterator
from pathlib import Path

from composable_logs.core.record import NUMBERS, Record, series_name
from composable_logs.core.series import Series, Wanted
from composable_logs.formats.labels import Labels
from composable_logs.readers.base import Reader
from composable_logs.readers.table import TableReader


class CsvReader(Reader):
    """A wide CSV file for each scope."""

    kind = "csv"
    holds = NUMBERS | {str}
    exactness = 4
    suffix = ".csv"
    indexed = False
    _labels: Labels | None = None

    def files(self) -> list[str]:
        return self._glob(f"*{self.suffix}")

    def frames(self, name: str) -> Iterator[bytes]:
        return self._table(name).rows()

    def names_file(self) -> Path:
        return self.dir / f".{self.kind}-names"

    def labels(self) -> Labels:
        """The scope and axis of each file, also of one that came without an entry."""
        labels = Labels(self.names_file(), of_files=True)
        for name in self.files():
            if labels.key(name) is None:
                table = self._table(name)
                labels.adopt((table.scope, table.axis), name)
        return labels

    def series(self, wanted: Wanted = None) -> list[Series]:
        def is_wanted(scope: str, name: str) -> bool:
            return wanted is None or wanted(series_name(scope, name))

        return [
            series
            for table in map(self._table, self.files())
            if any(is_wanted(table.scope, name) for name in table.names)
            for series in table.series()
            if is_wanted(series.scope, series.name)
        ]

    def records_in(self, name: str) -> Iterator[Record]:
        return self._table(name).records()

    def _decode(self, name: str) -> Iterator[tuple[int, Record]]:
        return enumerate(self.records_in(name), 1)

    def _table(self, name: str) -> TableReader:
        if self._labels is None or self._labels.key(name) is None:  # the writer may have added it
            self._labels = Labels(self.names_file(), of_files=True)
        scope, axis = self._labels.key(name) or (name.removesuffix(self.suffix), None)
        return TableReader(self.dir / name, scope, axis, self.indexed)


class PandasReader(CsvReader):
    """The same with a first column `index`. The pickles are never read."""

    kind = "pandas"
    exactness = 3
    suffix = "_log.csv"
    indexed = True

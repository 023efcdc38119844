"""Writing a wide CSV file: the axis, the wall time, then a column a metric."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BufferedReader
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path

import numpy as np
import orjson

from composable_logs.core.columns import NumberColumns, as_lines
from composable_logs.core.record import Record
from composable_logs.formats import cells

#: A file up to this size is simply written anew for each new column.
_SMALL_BYTES = 1 << 16


def lead_titles(axis: str, indexed: bool) -> list[str]:
    return ["index"] * indexed + [axis, "wall_time"]


def header_row(lead: Sequence[str], names: Sequence[str]) -> bytes:
    # A metric that is named like a leading column is guarded, which tells the two apart.
    titles = [cells.text_cell(name, guard=name in lead) for name in names]
    return cells.join([*map(cells.text_cell, lead), *titles])


def written_rows(file: BufferedReader) -> Iterator[bytes]:
    """The whole rows of a file that we wrote. The header comes with the empty lines after it."""
    at_header = file.tell() == 0
    for row in file:
        while b'"' in row and row.count(b'"') % 2:  # a line break inside a cell
            if not (more := file.readline()):
                return
            row += more
        if row[-1] != 10:
            return
        while at_header and file.peek(1)[:1] == b"\n":
            ahead = file.peek()
            row += file.read(len(ahead) - len(ahead.lstrip(b"\n")))
        at_header = False
        yield row


class TableWriter:
    """One scope's rows on one axis. With `indexed`, a first column `index` counts them.

    A new column means writing the file anew. If that keeps happening to a large file, empty lines
    are left under the header for it to grow into, and the older rows stay short until `tidy`.
    """

    def __init__(
        self,
        path: Path,
        axis: str,
        indexed: bool,
        rewrite: Callable[[Iterable[bytes] | None], None],
    ) -> None:
        """`rewrite` replaces the file with these rows; given None, it notes that it has changed."""
        self._path = path
        self._indexed = indexed
        self._lead = lead_titles(axis, indexed)
        self._rewrite = rewrite
        self._rewritten_bytes = 0
        header = next(self._rows(), b"") if path.exists() else b""
        titles = cells.split(header.rstrip(b"\n") + b"\n")[len(self._lead) :]
        self.names = tuple(title.removeprefix(cells.GUARD) for title in titles)
        #: The bytes that the header may take; 0 if there are no empty lines and no short rows.
        self._room = len(header) if header.endswith(b"\n\n") else 0

    def encode(self, records: Sequence[Record], rows: int) -> tuple[bytes, int]:
        """The bytes that add records to a file that has `rows` rows, and the rows in them."""
        groups = [(names, list(group)) for names, group in groupby(records, itemgetter(4))]
        known = self.names
        if any(names != known for names, _ in groups):
            merged = tuple(dict.fromkeys([*known, *(n for names, _ in groups for n in names)]))
            if rows and merged != known:
                self._widen(merged)
            self.names = merged
        parts = [] if rows else [header_row(self._lead, self.names)]
        index = max(rows - 1, 0)
        for names, group in groups:
            parts.append(self._encode_alike(names, group, index))
            index += len(group)
        return b"".join(parts), len(records) + (not rows)

    def encode_columns(self, columns: NumberColumns, rows: int) -> tuple[bytes, int] | None:
        """The same for finite numbers that fill the first columns, or begin the file; else None."""
        names, count = columns.names, len(columns.steps)
        if rows and names != self.names[: len(names)]:
            return None
        index = [np.arange(count) + max(rows - 1, 0)] * self._indexed
        if not (lines := as_lines([*index, columns.steps, columns.wall_times, *columns.values])):
            return None
        if not rows:
            self.names = names
            return header_row(self._lead, names) + lines, count + 1
        if empty := len(self.names) - len(names):
            lines = lines.replace(b"\n", b"," * empty + b"\n")
        return lines, count

    def _encode_alike(self, names: tuple[str, ...], records: list[Record], index: int) -> bytes:
        table: list[tuple[object, ...]] = [r[2:4] + r[5] for r in records]
        if self._indexed:
            table = [(i, *row) for i, row in enumerate(table, index)]
        lead = len(self._lead)
        try:
            text = orjson.dumps(table)[2:-2]
        except TypeError:  # an integer beyond 64 bits
            text = b"null"
        if b"n" in text or b'"' in text:  # a "null", which is NaN or an infinity, or text
            rows = [[cells.value_cell(value).encode() for value in row] for row in table]  # type: ignore[arg-type]
        elif names == self.names[: len(names)]:
            end = b"," * (len(self.names) - len(names)) + b"\n"
            return text.replace(b"],[", end) + end
        else:
            rows = [row.split(b",") for row in text.split(b"],[")]
        places = {name: i for i, name in enumerate(names, lead)}
        order = [*range(lead), *(places.get(name, -1) for name in self.names)]
        for row in rows:
            row.append(b"")
        return b"".join(b",".join([row[i] for i in order]) + b"\n" for row in rows)

    def _widen(self, names: tuple[str, ...]) -> None:
        header, size = header_row(self._lead, names), self._path.stat().st_size
        if len(header) < self._room:
            with self._path.open("r+b") as file:
                file.write(header)
                file.flush()
                os.fsync(file.fileno())
            self._rewrite(None)
        elif size < _SMALL_BYTES or self._rewritten_bytes < size / 2:
            self._rewrite(self._fitted(names, None))
            self._rewritten_bytes, self._room = self._rewritten_bytes + size, 0
        else:
            room = 4 * len(header)
            self._rewrite(chain([header.ljust(room, b"\n")], islice(self._rows(), 1, None)))
            self._rewritten_bytes, self._room = self._rewritten_bytes + size, room

    def tidy(self) -> None:
        """Give every row all its cells, and take the empty lines out."""
        if self._room:
            self._rewrite(self._fitted(self.names, None))
            self._room = 0

    def first_rows(self, count: int) -> Iterator[bytes] | None:
        """The file at `count` rows, without the columns that came later; None if it begins so."""
        lead, used = len(self._lead), 0
        for row in islice(self._rows(), 1, count):
            if (used := max(used, _used_cells(row)[1] - lead)) == len(self.names):
                break
        is_same = used == len(self.names) and not self._room
        return None if is_same else self._fitted(self.names[:used], count)

    def _fitted(self, names: tuple[str, ...], count: int | None) -> Iterator[bytes]:
        """The first rows under another header, each with a cell for every column."""
        yield header_row(self._lead, names)
        rows, added = islice(self._rows(), 1, count), len(names) - len(self.names)
        if self._room or added < 0:
            width = len(self._lead) + len(names)
            for text, used in map(_used_cells, rows):
                yield text + b"," * (width - used) + b"\n"
        else:
            end = b"," * added + b"\n"
            yield from (row[:-1] + end for row in rows) if added else rows

    def _rows(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            yield from written_rows(file)


def _used_cells(row: bytes) -> tuple[bytes, int]:
    """A row without its empty cells at the end, and the number of cells that are left."""
    text = row[:-1].rstrip(b",")
    return text, len(cells.split(text + b"\n")) if b'"' in text else text.count(b",") + 1

"""A wide CSV file: the axis, the wall time, then a column a metric."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from composable_logs.core import disk
from composable_logs.core.errors import LoggingError
from composable_logs.core.record import Record, usual_axis
from composable_logs.core.series import Series, to_series
from composable_logs.formats import cells
from composable_logs.formats.rows import read_numbers, whole_rows


class Table:
    """One scope's rows on one axis. With `indexed`, a first column `index` counts them."""

    def __init__(self, path: Path, scope: str, axis: str | None, indexed: bool) -> None:
        self.path = path
        self.scope = scope
        self._indexed = indexed
        self.axis = axis or self._guess_axis()
        self._lead = ["index"] * indexed + [self.axis, "wall_time"]

    # Reading

    def rows(self) -> Iterator[bytes]:
        """The header and each row, with the leading columns where we put them."""
        rows = whole_rows(self.path)
        if (header := next(rows, None)) is None:
            return
        titles = self._titles(header)
        lead = self._lead_titles()
        if titles[: len(lead)] == lead:
            yield header
            yield from rows
            return
        if lead[-2] not in titles:
            raise LoggingError(f"{self.path} {_why_not_ours(header, self.axis)}")
        order = [titles.index(title) if title in titles else -1 for title in lead]
        order += [i for i in range(len(titles)) if i not in order]
        yield cells.join(map(cells.quote, lead + [titles[i] for i in order[len(lead) :]]))
        for row in rows:
            given = self._titles(row) + [""] * len(titles)
            yield cells.join(cells.quote(given[i]) for i in order)

    def records(self, start: int = 0, stop: int | None = None) -> Iterator[Record]:
        """The records in a range of rows, of which the header is row 0."""
        names, lead = self.names, len(self._lead)
        start = max(start, 1)
        for number, row in enumerate(islice(self.rows(), start, stop), start + 1):
            try:
                given = cells.split(row)
                if len(given) < lead or any(given[lead + len(names) :]):
                    raise ValueError(f"it has {len(given)} cells, the header {lead + len(names)}")
                step, wall_time = given[lead - 2 : lead]
                values = {n: cells.read_value(c) for n, c in zip(names, given[lead:]) if c}  # noqa: B905
                moment = cells.read_step(step), float(wall_time or math.nan)
            except ValueError as error:
                raise LoggingError(f"{self.path}, row {number}: {error}") from error
            yield Record(self.scope, self.axis, *moment, tuple(values), tuple(values.values()))

    def series(self) -> list[Series]:
        lead = len(self._lead)
        table = read_numbers(self.path, self._header(self.names), lead + len(self.names), lead - 2)
        if table is None:
            return to_series(self.records())
        steps, columns = table
        found = []
        for name, values in zip(self.names, columns[lead:], strict=True):
            points: list[Any] = [steps, columns[lead - 1], values]
            if (gaps := np.isnan(values)).any():
                points = [column[~gaps] for column in points]
            if len(points[0]):
                found.append(Series(self.scope, self.axis, name, *points))
        return found

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The metrics, in the order of their columns."""
        header = next(self.rows(), None) if self.path.exists() else None
        titles = self._titles(header)[len(self._lead) :] if header else []
        while titles and not titles[-1]:
            titles.pop()
        names = tuple(title.removeprefix(cells.GUARD) for title in titles)
        if len(set(names)) < len(names):
            raise LoggingError(f"{self.path} has two columns with one title")
        return names

    # Writing

    def encode(self, records: Sequence[Record], rows: int) -> tuple[bytes, int]:
        """The bytes that add records to a file that has `rows` rows, and the rows in them."""
        groups = [(names, list(group)) for names, group in groupby(records, attrgetter("names"))]
        known = self.names
        if any(names != known for names, _ in groups):
            merged = tuple(dict.fromkeys([*known, *(n for names, _ in groups for n in names)]))
            if rows and merged != known:
                self._widen(merged)
            self.names = merged
        parts = [] if rows else [self._header(self.names)]
        index = max(rows - 1, 0)
        for names, group in groups:
            parts.append(self._encode_alike(names, group, index))
            index += len(group)
        return b"".join(parts), len(records) + (not rows)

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
        end = b"," * (len(names) - len(self.names)) + b"\n"
        with disk.replacing(self.path) as file:
            file.write(self._header(names))
            file.writelines(row[:-1] + end for row in islice(self.rows(), 1, None))

    def first_rows(self, count: int) -> Iterator[bytes]:
        """The file as it was at `count` rows: without the columns that came later."""
        unused = len(self.names)
        for row in islice(self.rows(), 1, count):
            if not (unused := min(unused, len(row) - 1 - len(row[:-1].rstrip(b",")))):
                return islice(self.rows(), count)
        return self._narrowed(count, unused)

    def _narrowed(self, count: int, unused: int) -> Iterator[bytes]:
        yield self._header(self.names[: len(self.names) - unused])
        yield from (row[: -1 - unused] + b"\n" for row in islice(self.rows(), 1, count))

    def _header(self, names: tuple[str, ...]) -> bytes:
        # A metric that is named like a leading column is guarded, which tells the two apart.
        titles = [cells.text_cell(name, guard=name in self._lead) for name in names]
        return cells.join([*map(cells.text_cell, self._lead), *titles])

    def _lead_titles(self) -> list[str]:
        return cells.split(self._header(()))

    def _titles(self, row: bytes) -> list[str]:
        try:
            return cells.split(row)
        except UnicodeDecodeError:
            raise LoggingError(f"{self.path} is not UTF-8; save it as CSV UTF-8") from None

    def _guess_axis(self) -> str:
        header = next(whole_rows(self.path), None)
        titles = self._titles(header) if header else []
        if "wall_time" in titles[1:] and usual_axis(self.scope) not in titles:
            return titles[titles.index("wall_time") - 1].removeprefix(cells.GUARD)
        return usual_axis(self.scope)


def _why_not_ours(header: bytes, axis: str) -> str:
    for mark, word in ((b";", "semicolons"), (b"\t", "tabs"), (b"|", "bars")):
        if mark in header and axis.encode() in header:
            return f"has {word} between its cells; save it with commas and decimal points"
    return f"has no column {axis!r} in its first row, which starts {header[:60].decode()!r}"

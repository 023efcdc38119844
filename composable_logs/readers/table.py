"""Reading a wide CSV file, also after a spreadsheet has saved it."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from composable_logs.core.errors import LoggingError
from composable_logs.core.record import Record, new_record, usual_axis
from composable_logs.core.series import Series, to_series
from composable_logs.formats import cells
from composable_logs.formats.table import header_row, lead_titles
from composable_logs.readers.rows import (
    has_mac_line_ends,
    number_row,
    read_numbers,
    snapshot,
    whole_rows,
)
from composable_logs.readers.sheet import in_one_case, plain, read_sheet


class TableReader:
    """One scope's rows on one axis, as the file is at the moment when this is made."""

    def __init__(self, path: Path, scope: str, axis: str | None, indexed: bool) -> None:
        self.path = path
        self.scope = scope
        self._data = snapshot(path)
        if not self._is_in_our_dialect(axis):
            self._data = self._in_our_dialect(axis or usual_axis(scope))
        self.axis = axis or self._guess_axis()
        self._lead = lead_titles(self.axis, indexed)

    def rows(self) -> Iterator[bytes]:
        """The header and each row, with the leading columns where we put them."""
        rows = whole_rows(self._data, self.path)
        if (header := next(rows, None)) is None:
            return
        titles = self._titles(header)
        lead = self._lead_titles()
        if titles[: len(lead)] == lead:
            yield header
            yield from rows
            return
        if lead[-2] not in titles:
            raise LoggingError(f"{self.path} has no column {self.axis!r}")
        order = [titles.index(title) if title in titles else -1 for title in lead]
        order += [i for i in range(len(titles)) if i not in order]
        yield cells.join(map(cells.quote, lead + [titles[i] for i in order[len(lead) :]]))
        for row in rows:
            given = self._titles(row) + [""] * len(titles)
            yield cells.join(cells.quote(given[i]) for i in order)

    def records(self) -> Iterator[Record]:
        """A record for each row after the header."""
        names, lead = self.names, len(self._lead)
        for number, row in enumerate(islice(self.rows(), 1, None), 2):
            if numbers := number_row(row, lead + len(names), lead - 2):
                moment = numbers[lead - 2], float(numbers[lead - 1])
                yield new_record((self.scope, self.axis, *moment, names, tuple(numbers[lead:])))
                continue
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
        header = header_row(self._lead, self.names)
        table = read_numbers(self._data, header, lead + len(self.names), lead - 2)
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
        header = next(self.rows(), None)
        titles = self._titles(header)[len(self._lead) :] if header else []
        while titles and not titles[-1]:
            titles.pop()
        names = tuple(title.removeprefix(cells.GUARD) for title in titles)
        if len(set(names)) < len(names):
            raise LoggingError(f"{self.path} has two columns with one title")
        return names

    def _lead_titles(self) -> list[str]:
        return cells.split(header_row(self._lead, ()))

    def _titles(self, row: bytes) -> list[str]:
        try:
            return cells.split(row)
        except UnicodeDecodeError:
            raise LoggingError(f"{self.path} is not UTF-8; save it as CSV UTF-8") from None

    def _is_in_our_dialect(self, axis: str | None) -> bool:
        """`whole_rows` sees to quotes, line ends and a byte order mark."""
        if has_mac_line_ends(self._data):
            return False
        if (header := next(whole_rows(self._data, self.path), None)) is None:
            return True
        titles = [title.removeprefix(cells.GUARD) for title in self._titles(header)]
        known = {axis} if axis else {"wall_time", usual_axis(self.scope)}
        is_padded = any(title[:1].isspace() for title in self._titles(header))
        return not known.isdisjoint(titles) and not is_padded

    def _in_our_dialect(self, axis: str) -> bytes:
        lead = {plain(title): title for title in ("wall_time", cells.text_cell(axis))}

        def lead_title(titles: list[str]) -> str:
            return next((title for title in titles if plain(title) in lead), "")

        def is_header(titles: list[str]) -> bool:
            return bool(lead_title(titles))

        sheet = read_sheet(self._data, self.path, is_header, f"header with a column {axis!r}")
        header, *rows = sheet.cells.tolist()
        header = [lead.get(plain(t), t) for t in in_one_case(header, lead_title(header))]
        return b"".join(cells.join(map(cells.quote, row)) for row in (header, *rows))

    def _guess_axis(self) -> str:
        header = next(whole_rows(self._data, self.path), None)
        titles = self._titles(header) if header else []
        if "wall_time" in titles[1:] and usual_axis(self.scope) not in titles:
            return titles[titles.index("wall_time") - 1].removeprefix(cells.GUARD)
        return usual_axis(self.scope)

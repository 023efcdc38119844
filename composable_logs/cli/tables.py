"""A table in each output format. Names and values stay text in all of them."""

import json
import math
import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from rich.cells import cell_len, set_cell_size

from composable_logs.cli import latex
from composable_logs.cli.terminal import say, tell
from composable_logs.core.errors import ConfigError, printable
from composable_logs.core.text import shown
from composable_logs.formats import cells

#: Columns to add to a list of runs: for each title, the cells by the runs' names.
Columns = dict[str, dict[str, Any]]


class Format(StrEnum):
    """How a table is written, for `--format`. `Table` has a method of each name."""

    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"


_SUFFIXES = {".txt": "table", ".csv": "csv", ".json": "json", ".md": "markdown", ".tex": "latex"}
_SHORTEST_TEXT = 14


class Spread(NamedTuple):
    """A cell with an estimate and its interval, if it has one. It is for people, not for CSV."""

    centre: float
    low: float | None
    high: float | None
    is_symmetric: bool
    #: Then it is in bold, where the format has that.
    is_best: bool

    def numbers(self) -> list[float]:
        if self.low is None or self.high is None or not math.isfinite(self.centre):
            return [self.centre]
        bounds = [self.high - self.centre] if self.is_symmetric else [self.low, self.high]
        return [self.centre, *bounds]

    def decimals(self, digits: int) -> int | None:
        """How many decimals give its largest number so many digits; None with an exponent."""
        longest = _rounded(max(map(abs, self.numbers())), digits)
        return len(longest.partition(".")[2]) if re.fullmatch(r"[\d.]+", longest) else None

    def text(self, digits: int, common: int | None) -> str:
        """`12.3 ± 0.4`, or `12.3 [11.9, 12.8]`, with its column's `common` decimals if any."""
        own = self.decimals(digits)
        first, *rest = (
            _rounded(number, digits) if own is None else f"{number:z.{common or own}f}"
            for number in self.numbers()
        )
        if not rest:
            return first
        return f"{first} ± {rest[0]}" if self.is_symmetric else f"{first} [{', '.join(rest)}]"


@dataclass
class Table:
    """A table to be written. Cells are JSON values, with None for a gap, or `Spread`s."""

    titles: Sequence[str]
    rows: Sequence[Sequence[Any]]
    #: The columns of results, which have `digits` significant digits except in CSV and JSON.
    rounded: Collection[str] = ()
    digits: int = 4
    #: The titles on two lines, for a format that can set a heading above several columns.
    stacked: Sequence[tuple[str, str]] = ()

    def write(self, form: Format | None = None, path: Path | None = None) -> None:
        text = getattr(self, format_for(form, path))()
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(f"{text}\n".encode(errors="backslashreplace"))
            tell(f"Wrote {path}")
        elif sys.stdout.isatty():
            say(text)
        else:
            print(text)

    def fit(self, width: int, kept: int) -> list[str]:
        """Shorten texts, and then drop columns after the first `kept`. Returns those dropped."""
        texts, titles = self._texts(), [*map(printable, self.titles)]
        needed = [max(map(cell_len, column)) for column in zip(titles, *texts, strict=True)]
        is_text = [not numeric for numeric in self._numeric()]

        def widths(count: int, most: int) -> list[int]:
            columns = zip(needed[:count], titles, is_text, strict=False)
            return [min(n, max(most, cell_len(title))) if cuts else n for n, title, cuts in columns]

        def fits(count: int, most: int) -> bool:
            return sum(widths(count, most)) + 2 * (count - 1) <= width

        counts = range(len(titles), kept, -1)
        count = next((n for n in counts if fits(n, _SHORTEST_TEXT)), min(kept, len(titles)))
        most = next((n for n in range(width, _SHORTEST_TEXT, -1) if fits(count, n)), _SHORTEST_TEXT)
        self.titles, self.rows = (
            self.titles[:count],
            [
                [
                    cell if cell_len(text) <= room else _shortened(text, room)
                    for cell, text, room in zip(row, line, widths(count, most), strict=False)
                ]
                for row, line in zip(self.rows, texts, strict=True)
            ],
        )
        return titles[count:]

    def table(self) -> str:
        # Not rich's table, which takes longer over 1,000 rows than reading the runs does, and
        # cuts names to the width of the terminal.
        head, *rows = self._padded([[*map(printable, self.titles)], *self._texts()])
        lines = head, ["-" * cell_len(title) for title in head], *rows
        return "\n".join("  ".join(line).rstrip() for line in lines)

    def csv(self) -> str:
        def cell(value: Any) -> str:
            if value is None or _is_number(value):
                return "" if value is None else repr(value)
            return cells.text_cell(value if isinstance(value, str) else shown(value))

        return "\n".join(",".join(map(cell, row)) for row in (self.titles, *self.rows))

    def json(self) -> str:
        # JSON has no NaN or infinity, so those are spelled as strings.
        records = json.dumps([dict(zip(self.titles, row, strict=True)) for row in self.rows])
        return json.dumps(json.loads(records, parse_constant=str), indent=2)

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

        def cell(value: Any, text: str) -> str:
            if isinstance(value, Spread):
                return f"**{text}**" if value.is_best else text
            return escaped(text)

        body = (
            [*map(cell, row, texts)] for row, texts in zip(self.rows, self._texts(), strict=True)
        )
        head, *rows = self._padded([[escaped(printable(t)) for t in self.titles], *body], least=3)
        sides = zip(head, self._numeric(), strict=True)
        rule = ["-" * (cell_len(title) - 1) + "-:"[right] for title, right in sides]
        return "\n".join(f"| {' | '.join(line)} |" for line in (head, rule, *rows))

    def latex(self) -> str:
        columns = "".join("lr"[right] for right in self._numeric())
        upper, lower = zip(*self.stacked, strict=True) if self.stacked else ((), self.titles)
        rows = zip(self.rows, self._texts(), strict=True)
        body = [
            r"\toprule",
            *(latex.spanning([*map(printable, upper)]) if upper else ()),
            latex.row([latex.text(printable(title)) for title in lower]),
            r"\midrule",
            *(latex.row([*map(_latex_cell, row, texts)]) for row, texts in rows),
            r"\bottomrule",
        ]
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}"])

    def _texts(self) -> list[list[str]]:
        def text(title: str, decimals: int | None, value: Any) -> str:
            if isinstance(value, Spread):
                return value.text(self.digits, decimals)
            if title in self.rounded and isinstance(value, float):
                return _rounded(value, self.digits)
            return "" if value is None else shown(value)

        common = [self._common_decimals(column) for column in zip(*self.rows, strict=True)]
        return [[*map(text, self.titles, common, row)] for row in self.rows]

    def _common_decimals(self, column: Sequence[Any]) -> int | None:
        """A column reads best with the same in each cell, unless its numbers are far apart."""
        own = (cell.decimals(self.digits) for cell in column if isinstance(cell, Spread))
        found = [decimals for decimals in own if decimals is not None]
        return max(found) if found and max(found) - min(found) <= 2 else None

    def _numeric(self) -> list[bool]:
        columns = ([row[i] for row in self.rows] for i in range(len(self.titles)))
        return [
            all(v is None or _is_number(v) or isinstance(v, Spread) for v in column)
            for column in columns
        ]

    def _padded(self, texts: list[list[str]], least: int = 1) -> list[list[str]]:
        widths = [max(least, *map(cell_len, column)) for column in zip(*texts, strict=True)]

        def pad(text: str, width: int, right: bool) -> str:
            room = " " * (width - cell_len(text))
            return room + text if right else text + room

        numeric = self._numeric()
        return [[*map(pad, row, widths, numeric)] for row in texts]


def format_for(form: Format | None, path: Path | None) -> str:
    if form is not None or path is None:
        return (form or Format.table).value
    if path.suffix.lower() not in _SUFFIXES:
        raise ConfigError(f"{path} does not end in one of {', '.join(_SUFFIXES)}. Give --format")
    return _SUFFIXES[path.suffix.lower()]


def is_for_people(form: str) -> bool:
    return form not in (Format.csv, Format.json)


def _shortened(text: str, room: int) -> str:
    """Without its middle, as names differ at either end."""
    half = (room - 2) // 2
    start, end = set_cell_size(text, room - 2 - half), set_cell_size(text[::-1], half)[::-1]
    return f"{start.rstrip()}..{end.lstrip()}"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _rounded(value: float, digits: int) -> str:
    if 10**digits - 1 <= abs(value) < 1e9:  # a return of 12345 reads better than 1.235e+04
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".removesuffix(".").replace(".e", "e")


def _latex_cell(value: Any, text: str) -> str:
    if isinstance(value, Spread):
        return latex.numbers(text, bold=value.is_best)
    return latex.numbers(text) if _is_number(value) and value == value else latex.text(text)

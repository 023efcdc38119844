"""A table in each output format. Names and values stay text in all of them."""

import json
import math
import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from composable_logs.cli.terminal import say, tell
from composable_logs.core.errors import ConfigError, printable
from composable_logs.formats import cells


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"


_SUFFIXES = {".txt": "table", ".csv": "csv", ".json": "json", ".md": "markdown", ".tex": "latex"}
_LATEX = {
    **{special: f"\\{special}" for special in "&%$#_{}"},
    **{special: f"{{{special}}}" for special in "[]*`"},  # `\\` takes a [ or * as its own
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def shown(value: Any) -> str:
    """A param or a value on one line."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, float):
        return repr(value)
    return printable(json.dumps(value, ensure_ascii=False))


@dataclass
class Table:
    """Cells are JSON values, with None for a gap. CSV and JSON have every digit."""

    titles: Sequence[str]
    rows: Sequence[Sequence[Any]]
    #: The columns of results, which people see with `digits` significant digits.
    rounded: Collection[str] = ()
    digits: int = 4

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

        texts = [[*map(printable, self.titles)], *self._texts()]
        head, *rows = self._padded([[*map(escaped, row)] for row in texts], least=3)
        sides = zip(head, self._numeric(), strict=True)
        rule = ["-" * (cell_len(title) - 1) + "-:"[right] for title, right in sides]
        return "\n".join(f"| {' | '.join(line)} |" for line in (head, rule, *rows))

    def latex(self) -> str:
        def line(values: Sequence[Any], texts: Sequence[str]) -> str:
            return " & ".join(map(_latex_cell, values, texts)) + r" \\"

        columns = "".join("lr"[right] for right in self._numeric())
        head = line(self.titles, [*map(printable, self.titles)])
        body = [
            r"\toprule",
            head,
            r"\midrule",
            *map(line, self.rows, self._texts()),
            r"\bottomrule",
        ]
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}"])

    def _texts(self) -> list[list[str]]:
        def text(title: str, value: Any) -> str:
            if title in self.rounded and isinstance(value, float):
                return _rounded(value, self.digits)
            return "" if value is None else shown(value)

        return [[*map(text, self.titles, row)] for row in self.rows]

    def _numeric(self) -> list[bool]:
        columns = ([row[i] for row in self.rows] for i in range(len(self.titles)))
        return [all(v is None or _is_number(v) for v in column) for column in columns]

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


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _rounded(value: float, digits: int) -> str:
    if 10**digits - 1 <= abs(value) < 1e9:  # a return of 12345 reads better than 1.235e+04
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".removesuffix(".").replace(".e", "e")


def _latex_cell(value: Any, text: str) -> str:
    if not _is_number(value) or value != value:
        return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(c, c) for c in text))
    if isinstance(value, float) and math.isinf(value):
        return "$" + text.replace("inf", r"\infty") + "$"
    number, _, exponent = text.partition("e")
    return f"${number}" + (rf"\times10^{{{int(exponent)}}}$" if exponent else "$")

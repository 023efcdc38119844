"""The cells of a CSV file in any dialect. Our own files and other tools' both come through here.

It allows for commas, semicolons, tabs or bars between the cells, decimal commas, lines above the
header, empty rows, and spaces around cells.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from composable_logs.core.errors import LoggingError

#: Whether some cells are the table's first row, which is its header if it has one.
IsFirst: TypeAlias = Callable[[list[str]], bool]

MOST_LINES_ABOVE = 30
_SEPARATORS = ",;\t|"
_WITH_A_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_WITH_A_POINT = re.compile(r"[+-]?\d*\.\d+([eE][+-]?\d+)?")
_LIKE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class NoTable(LoggingError):
    """None of a file's first lines is the row that was looked for."""


class Start(NamedTuple):
    """Where a table begins: after so many lines, with these cells."""

    line: int
    separator: str
    cells: list[str]


class Sheet(NamedTuple):
    """A table from its first row on. Cells are text, and numbers in them have decimal points."""

    cells: NDArray[Any]
    #: The number that a spreadsheet shows beside each row.
    rows: NDArray[Any]
    separator: str


def plain(title: str) -> str:
    """A title without the differences that typing makes: `Wall Time` is `wall_time`."""
    return re.sub(r"\s+", "_", title.strip()).casefold()


def in_one_case(titles: Sequence[str], known: str) -> list[str]:
    """If the `known` title shows that the header's case was changed, all are made `plain`."""
    return list(titles if known == plain(known) else map(plain, titles))


def start_of(lines: Iterable[str], is_first: IsFirst) -> Start | None:
    for number, line in enumerate(islice(lines, MOST_LINES_ABOVE + 1)):
        csv.field_size_limit(max(len(line), csv.field_size_limit()))
        for separator in _SEPARATORS:
            split = csv.reader([line], delimiter=separator, skipinitialspace=True)
            cells = [cell.strip() for cell in next(split, ())]
            if sum(map(bool, cells)) > 1 and is_first(cells):
                return Start(number, separator, cells)
    return None


def read_sheet(data: bytes, path: Path, is_first: IsFirst, first: str) -> Sheet:
    """`first` puts the first row into words, for the message about a file that has none."""
    import pandas as pd

    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise LoggingError(f"{path} is not UTF-8; save it as CSV UTF-8") from None
    if "\0" in text:
        raise LoggingError(f"{path} has zero bytes: it is damaged, or not UTF-8")
    if (start := start_of(io.StringIO(text, newline=""), is_first)) is None:
        raise NoTable(f"{path} has no {first}. It starts {text[:60]!r}")
    file = io.StringIO(text, newline="")
    for _ in range(start.line):
        file.readline()
    try:
        frame = pd.read_csv(
            file,
            sep=start.separator,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        counted = f", counted from line {start.line + 1}" * bool(start.line)
        raise LoggingError(f"{path} cannot be read: {str(error).strip()}{counted}") from error
    if re.search(r"[^\S\r\n]", text):
        frame = frame.map(str.strip)
    cells, rows = frame.to_numpy(object, copy=True), frame.index.to_numpy() + start.line + 1
    is_used = cells != ""
    cells, rows = cells[is_used.any(axis=1)], rows[is_used.any(axis=1)]
    if start.separator != "," or '"' in text:
        _give_decimal_points(cells, rows, start.separator, path)
    width = 1 + int(is_used.any(axis=0).nonzero()[0].max())
    return Sheet(cells[:, :width], rows, start.separator)


def _give_decimal_points(
    cells: NDArray[Any], rows: NDArray[Any], separator: str, path: Path
) -> None:
    """Where a comma could as well stand between thousands, the file is refused."""
    flat = cells.ravel().tolist()
    found = {
        i: cell for i, cell in enumerate(flat) if "," in cell and _WITH_A_COMMA.fullmatch(cell)
    }
    if not found:
        return
    is_decimal = separator == ";" or not all(map(_LIKE_THOUSANDS.fullmatch, found.values()))
    if not is_decimal or any(map(_WITH_A_POINT.fullmatch, flat)):
        place, cell = next(iter(found.items()))
        raise LoggingError(
            f"{path}, row {rows[place // cells.shape[1]]}: the comma in {cell!r} may stand before "
            "decimals or between thousands. Save it with decimal points and no number formatting"
        )
    cells.flat[list(found)] = [cell.replace(",", ".") for cell in found.values()]

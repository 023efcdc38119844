"""The rows of a CSV file, whether we wrote it, a kill cut it or a spreadsheet saved it again."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from composable_logs.core.errors import LoggingError, warn


def whole_rows(path: Path) -> Iterator[bytes]:
    """Each row that has cells, ending in one line feed."""
    resaved = False
    with path.open("rb") as file:
        if resaved := file.read(3) == codecs.BOM_UTF8:
            file.seek(3)
        else:
            file.seek(0)
        for row in file:
            if b'"' in row:
                parts, quotes = [row], row.count(b'"')
                while quotes % 2 and (more := file.readline()):  # a line break inside a cell
                    parts.append(more)
                    quotes += more.count(b'"')
                row = b"".join(parts)
                if quotes % 2:
                    return _cut_off(path)
            if row[-1] != 10:
                if b"\r" in row[:-1] and b'"' not in row:
                    raise LoggingError(f"{path} has classic Mac line ends; save it as CSV UTF-8")
                if not resaved:  # some spreadsheets leave the last line end out, and we never do
                    return _cut_off(path)
                row += b"\n"
            if row[-2:] == b"\r\n":
                resaved, row = True, row[:-2] + b"\n"
            if row[0] > 44 or row.strip(b", \t\n"):
                yield row


def _cut_off(path: Path) -> None:
    warn(f"the last row of {path} has no line end, so it counts as cut off and is not read")

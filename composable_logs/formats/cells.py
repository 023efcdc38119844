"""The cells of our CSV files: numbers that read back bit for bit, and text that stays text."""

import csv
import io
from collections.abc import Iterable

from composable_logs.core.record import Value
from composable_logs.core.table import Table

#: A spreadsheet shows a cell that starts with this as text. Our reader takes one off.
GUARD = "'"


def text_cell(text: str, *, guard: bool = False) -> str:
    """Guarded unless it starts with a letter and is no number, so no formula can get through."""
    if guard or not text[:1].isalpha() or _number(text) is not None:
        text = GUARD + text
    return quote(text)


def quote(cell: str) -> str:
    # Semicolons and tabs are quoted too: some spreadsheets would start a new cell at them.
    if any(special in cell for special in ',"\r\n;\t'):
        return '"' + cell.replace('"', '""') + '"'
    return cell


def value_cell(value: Value) -> str:
    return text_cell(value) if isinstance(value, str) else repr(value)


def join(cells: Iterable[str]) -> bytes:
    return (",".join(cells) + "\n").encode()


def table_file(table: Table) -> bytes:
    rows = (("" if cell is None else value_cell(cell) for cell in row) for row in table.rows)
    return b"".join(map(join, (map(text_cell, table.columns), *rows)))


def split(row: bytes) -> list[str]:
    text = row.decode()
    if '"' not in text:
        return text[:-1].split(",")
    if len(text) > csv.field_size_limit():
        csv.field_size_limit(len(text))
    return next(csv.reader(io.StringIO(text, newline="")))


def read_value(cell: str) -> Value:
    if (number := _number(cell)) is not None:
        return number
    if (text := cell.lstrip())[:1] == GUARD or text[:1].isalpha():
        return text.removeprefix(GUARD)
    raise ValueError(
        f"{cell!r} is not a number. If a spreadsheet saved this file, save it again with "
        "decimal points and no number formatting"
    )


def read_step(cell: str) -> int:
    step = _number(cell.removesuffix(".0"))
    if not isinstance(step, int):
        raise ValueError(f"the step {cell!r} is not a whole number written in full")
    return step


def _number(text: str) -> int | float | None:
    try:
        return int(text) if text.strip().lstrip("-").isdecimal() else float(text)
    except ValueError:
        return None

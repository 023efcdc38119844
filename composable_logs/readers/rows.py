"""The rows of a CSV file, whether we wrote it, a kill cut it or a spreadsheet saved it again."""

import codecs
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.series import as_floats

_IN_NUMBERS = b"0123456789.-+e"


def snapshot(path: Path) -> bytes:
    """A file as it is now, whatever its writer does next. Empty if a rewind has just removed it."""
    try:
        with path.open("rb") as file:
            return file.read(os.fstat(file.fileno()).st_size)
    except FileNotFoundError:
        return b""


def has_mac_line_ends(data: bytes) -> bool:
    return b"\n" not in data and b"\r" in data[:-1]


def whole_rows(data: bytes, path: Path) -> Iterator[bytes]:
    """Each row that has cells, ending in one line feed."""
    with io.BytesIO(data) as file:
        resaved = file.read(3) == codecs.BOM_UTF8
        file.seek(3 * resaved)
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
                    raise LoggingError(f"{path} has mixed line ends; save it as CSV UTF-8")
                if not resaved:  # some spreadsheets leave the last line end out, and we never do
                    return _cut_off(path)
                row += b"\n"
            if row[-2:] == b"\r\n":
                resaved, row = True, row[:-2] + b"\n"
            if row[0] > 44 or row.strip(b", \t\n"):
                yield row


def read_numbers(
    data: bytes, header: bytes, width: int, step_column: int
) -> tuple[NDArray[np.int64], NDArray[np.float64]] | None:
    """The steps and all columns, with NaN for a gap, of a clean file of finite numbers; else None.

    Such a file is JSON but for its brackets, and orjson parses it exactly, and several times as
    fast as any CSV reader.
    """
    steps, blocks = [np.empty(0, np.int64)], [np.empty((width, 0))]
    with io.BytesIO(data) as file:
        if file.read(len(header)) != header:
            return None
        while block := file.read(1 << 18) + file.readline():
            skeleton = block.translate(None, _IN_NUMBERS)
            rows = len(skeleton) // width
            if block[-1] != 10 or skeleton != (b"," * (width - 1) + b"\n") * rows:
                return None
            if not (read := _numbers_in(block.replace(b"\n", b","), width, step_column)):
                return None
            steps.append(read[0])
            blocks.append(read[1].reshape(rows, width).T)
    return np.concatenate(steps), np.concatenate(blocks, axis=1)


def _numbers_in(
    cells: bytes, width: int, step_column: int
) -> tuple[NDArray[np.int64], NDArray[np.float64]] | None:
    """The steps, and every number, of cells that each end in a comma."""
    if flat := _parsed(cells):
        steps, numbers = flat[step_column:-1:width], as_floats(flat)[:-1]
    else:  # only the filled cells are parsed: with many rare metrics, nearly all are empty
        text = np.frombuffer(cells, np.uint8)
        is_comma = text == ord(",")
        ends_a_gap = is_comma & np.roll(is_comma, 1)
        is_filled = ~ends_a_gap[is_comma]
        flat = _parsed(text[~ends_a_gap].tobytes())
        if not flat or not is_filled[step_column::width].all():
            return None
        places = np.flatnonzero(is_filled)
        steps = [flat[i] for i in np.flatnonzero(places % width == step_column).tolist()]
        numbers = np.full(len(is_filled), np.nan)
        numbers[places] = as_floats(flat)[:-1]
    return (found, numbers) if (found := np.array(steps)).dtype == np.int64 else None


def number_row(row: bytes, width: int, step_column: int) -> list[Any] | None:
    """The cells of one such row, with integers as integers; None if it has anything else."""
    if row.translate(None, _IN_NUMBERS) != b"," * (width - 1) + b"\n":
        return None
    numbers: Any = _parsed(row[:-1] + b",")
    # orjson makes a float of an integer beyond 64 bits.
    exact = numbers and type(numbers[step_column]) is int and max(map(abs, numbers)) < 2**63
    return numbers[:-1] if exact else None


def _parsed(cells: bytes) -> list[float] | None:
    """Their numbers, and then a 0 that takes the last comma."""
    try:
        numbers: list[float] = orjson.loads(b"[%b0]" % cells)
    except orjson.JSONDecodeError:
        return None
    return numbers


def _cut_off(path: Path) -> None:
    warn(f"the last row of {path} has no line end, so it counts as cut off and is not read")

"""Many records with the same names, as arrays, which the built-in stores encode in one go."""

from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

#: From here on, a float may be rounded, or be written with an exponent.
_LARGE_INTEGER = 1e15


class NumberColumns(NamedTuple):
    """Consecutive records of one scope and axis whose values are all numbers."""

    scope: str
    axis: str
    names: tuple[str, ...]
    steps: NDArray[np.int64]
    wall_times: NDArray[np.float64]
    #: For each name, an array of int64 or of float64.
    values: list[NDArray[Any]]

    def is_finite(self) -> bool:
        return all(np.isfinite(column).all() for column in (self.wall_times, *self.values))


def as_text(column: NDArray[Any]) -> list[bytes]:
    """Finite numbers, each as the shortest text that reads back exactly."""
    return _dumps(column)[1:-1].split(b",")


def as_lines(columns: list[NDArray[Any]]) -> bytes | None:
    """The same for several columns, as rows with commas. None if a number is no case for it.

    All are encoded as floats in one call, and the integers then lose their ".0".
    """
    integers = [i for i, column in enumerate(columns) if column.dtype.kind == "i"]
    table = np.stack(columns, axis=1, dtype=np.float64)
    if not np.isfinite(table).all() or np.abs(table[:, integers]).max() >= _LARGE_INTEGER:
        return None
    # Changed in place: each further copy of a block's text would cost fresh pages of memory.
    lines = bytearray(_dumps(table.ravel()))
    text = np.frombuffer(lines, np.uint8)
    text[0], text[-1] = 0, ord(",")
    ends = np.flatnonzero(text == ord(",")).reshape(table.shape)
    text[ends[:, -1]] = ord("\n")
    text[ends[:, integers] - 1] = text[ends[:, integers] - 2] = 0
    del text, ends
    lines = lines.replace(b"\0", b"")
    return bytes(lines)


def _dumps(array: NDArray[Any]) -> bytes:
    return orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)

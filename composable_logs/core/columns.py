"""Many records with the same names, as arrays, which the built-in stores encode in one go."""

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray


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


def as_text_rows(columns: list[NDArray[Any]]) -> list[bytes]:
    """The same for several columns, with commas between the numbers of a row."""
    runs = (np.stack(list(run), axis=1) for _, run in groupby(columns, lambda c: c.dtype))
    parts = [_dumps(run)[2:-2].split(b"],[") for run in runs]
    return list(map(b",".join, zip(*parts, strict=True)))


def _dumps(array: NDArray[Any]) -> bytes:
    return orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)

"""A table, as a value in an ordinary record."""

import json
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from composable_logs.core.encoded import Encoded
from composable_logs.core.tensors import as_array, is_tensor
from composable_logs.core.text import as_text

if TYPE_CHECKING:
    import pandas as pd

MOST_CELLS = 1_000_000
Cell: TypeAlias = int | float | str | bool | None


def is_data_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


class Table(Encoded):
    """A DataFrame, a dict of columns, a list of dicts, or rows with the names of their `columns`.

    A cell is a number, a bool, a text or None. Anything else is stored as its text.
    """

    kind, suffix, media_type = "table", "json", "application/json"

    def __init__(self, data: Any, columns: Sequence[str] | None = None) -> None:
        super().__init__(data)
        self._given_columns = columns

    def options(self) -> dict[str, Any]:
        return {"columns": self._given_columns}

    @property
    def columns(self) -> list[str]:
        return self._content[0]

    @property
    def rows(self) -> list[list[Cell]]:
        return self._content[1]

    @property
    def frame(self) -> "pd.DataFrame":
        """The table as a DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=self.columns)

    @cached_property
    def json(self) -> bytes:
        """`{"columns": [...], "data": [[...]]}`, with NaN and infinities as Python writes them."""
        columns, rows = self._content
        is_encoded = isinstance(self.data, bytes)
        return self.data if is_encoded else json.dumps({"columns": columns, "data": rows}).encode()

    @cached_property
    def _content(self) -> tuple[list[str], list[list[Cell]]]:
        if isinstance(self.data, bytes):
            return _from_json(self.data)
        names, rows = _names_and_rows(self.data, self._given_columns)
        if uneven := [len(row) for row in rows if len(row) != len(names)]:
            raise ValueError(f"a table of {len(names)} columns has a row of {uneven[0]} cells")
        return [*map(as_text, names)], [[*map(_cell, row)] for row in rows]


def _from_json(data: bytes) -> tuple[list[str], list[list[Cell]]]:
    try:
        document = json.loads(data)
        return document["columns"], document["data"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError("a table's bytes are JSON with `columns` and `data`") from error


def _names_and_rows(data: Any, names: Sequence[Any] | None) -> tuple[Sequence[Any], Sequence[Any]]:
    if is_data_frame(data):
        _check_size(*data.shape)
        # A filtered frame's row numbers say nothing, and labels do.
        has_labels = any(data.index.names) or data.index.dtype.kind not in "iu"
        frame = data.reset_index(allow_duplicates=True) if has_labels else data
        own = ["/".join(filter(None, map(str, c))) if isinstance(c, tuple) else c for c in frame]
        return names or own, frame.astype(object).to_numpy().tolist()
    if isinstance(data, Mapping):
        columns = [*map(_items, data.values())]
        if len(lengths := sorted({*map(len, columns)})) > 1:
            raise ValueError(f"a table's columns differ in length: {lengths[0]} and {lengths[-1]}")
        _check_size(sum(lengths), len(columns))
        return [*(names or data)], [*zip(*columns, strict=True)]
    rows = _items(data)
    if len(rows) and all(isinstance(row, Mapping) for row in rows):
        names = names or [*{key: None for row in rows for key in row}]
        _check_size(len(rows), len(names))
        return names, [[row.get(name) for name in names] for row in rows]
    if names is None:
        names = range(len(_items(rows[0])) if len(rows) else 0)
    _check_size(len(rows), len(names))
    return names, [*map(_items, rows)]


def _items(data: Any) -> Any:
    """A row, a column or all rows, as something that has a length and an order."""
    if isinstance(data, str | bytes) or not hasattr(data, "__len__"):
        raise ValueError(f"a table has rows or columns, and {data!r:.40} is neither")
    return as_array(data) if is_tensor(data) or hasattr(data, "__array__") else list(data)


def _check_size(rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise ValueError(f"a table has at most {MOST_CELLS:,} cells, not {rows:,} x {columns:,}")


def _cell(value: Any) -> Cell:
    if is_tensor(value) or isinstance(value, np.ndarray | np.number | np.bool_):
        array = as_array(value)
        value = array.item() if array.size == 1 else array.tolist()
    if value is None or type(value) in (int, float, bool):
        return value  # type: ignore[no-any-return]
    if isinstance(value, Encoded):
        raise ValueError(f"a table's cell cannot hold this {value.kind}; log it under its own name")
    return None if type(value).__name__ in ("NAType", "NaTType") else as_text(value)

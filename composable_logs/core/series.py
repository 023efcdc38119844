"""Records turned into columns, for reading."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from composable_logs.core.record import NUMBERS, Record


class Series(NamedTuple):
    """One metric's points in the order logged. Values are float64, or objects if not numbers."""

    scope: str
    axis: str
    name: str
    steps: NDArray[np.int64]
    wall_times: NDArray[np.float64]
    values: NDArray[Any]


def to_series(records: Iterable[Record]) -> list[Series]:
    parts: dict[tuple[str, str, str, bool], list[Any]] = defaultdict(list)
    numbered = enumerate(records)
    # A few thousand at a time, so that a long run is never held as Python objects.
    while chunk := list(islice(numbered, 4096)):
        # Records with the same names form a table, which numpy converts in one go.
        tables: dict[tuple[str, str, tuple[str, ...]], list[Any]] = defaultdict(list)
        for order, (scope, axis, step, wall_time, names, values) in chunk:
            tables[scope, axis, names].append((order, step, wall_time, values))
        for (scope, axis, names), rows in tables.items():
            for name, numeric, columns in _columns(names, rows):
                parts[scope, axis, name, numeric].append(columns)
    result = []
    for scope, axis, name, numeric in list(parts):
        pieces = zip(*parts.pop((scope, axis, name, numeric)), strict=True)
        logged, *columns = map(np.concatenate, pieces)
        if (logged[1:] < logged[:-1]).any():
            columns = [column[np.argsort(logged)] for column in columns]
        result.append(Series(scope, axis, name, *columns))
    return result


def _columns(names: tuple[str, ...], rows: list[Any]) -> Iterator[tuple[str, bool, list[Any]]]:
    """For each name, whether these values are numbers, and their order, steps, times and selves."""
    orders, steps, wall_times, table = zip(*rows, strict=True)
    moments = [np.array(orders), np.array(steps, np.int64), np.array(wall_times, np.float64)]
    for name, column in zip(names, zip(*table, strict=True), strict=True):
        if NUMBERS.issuperset(map(type, column)):
            yield name, True, [*moments, _floats(column)]
            continue
        objects = np.fromiter(column, object)
        numeric = np.array([type(value) in NUMBERS for value in column])
        yield name, False, [array[~numeric] for array in (*moments, objects)]
        if numeric.any():
            yield name, True, [*(array[numeric] for array in moments), _floats(objects[numeric])]


def _floats(numbers: Any) -> NDArray[np.float64]:
    try:
        return np.array(numbers, np.float64)
    except OverflowError:  # an integer beyond float64: by way of text it becomes infinite
        return np.array([float(str(number)) for number in numbers])


def to_scoped_arrays(records: Iterable[Record]) -> dict[str, Any]:
    """tianshou's shape, `{scope: {axis: array, name: array, nested: {name: array}}}`.

    The arrays of a scope line up: each has a place for every record, with NaN where the record
    lacks it. A name that cannot nest, as `a/b` beside `a`, stays flat. A metric that is named
    like its axis gets a leading `'`.
    """
    scopes: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for record in records:
        row = as_row(record)
        scopes[record.scope].append({k: v for k, v in row.items() if type(v) in NUMBERS})
    result: dict[str, Any] = {}
    for scope, rows in scopes.items():
        names = dict.fromkeys(name for row in rows for name in row)
        tree = result[scope] = {}
        for name in names:
            path = name.split("/")
            if any("/".join(path[:depth]) in names for depth in range(1, len(path))):
                path = [name]
            branch: dict[str, Any] = tree
            for part in path[:-1]:
                branch = branch.setdefault(part, {})
            branch[path[-1]] = np.array([row.get(name, np.nan) for row in rows])
    return result


def as_row(record: Record) -> dict[str, Any]:
    """The values, and the step under the axis's name."""
    row: dict[str, Any] = {record.axis: record.step}
    for name, value in record.items():
        row[f"'{name}" if name.lstrip("'") == record.axis else name] = value
    return row

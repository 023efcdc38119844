"""Records turned into columns, for reading."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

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


#: For each scope, axis, name and whether the values are numbers: parts of that series. A part is
#: four arrays: the points' places in the log, their steps, their wall times and their values.
Pieces: TypeAlias = dict[tuple[str, str, str, bool], list[list[Any]]]
_table_of = itemgetter(0, 1, 4)


def to_series(records: Iterable[Record]) -> list[Series]:
    pieces: Pieces = defaultdict(list)
    records, logged = iter(records), 0
    # A few thousand at a time, so that a long run is never held as Python objects.
    while chunk := list(islice(records, 4096)):
        # Records with the same names form a table, which numpy converts in one go.
        tables: dict[Any, tuple[list[int], list[Record]]] = defaultdict(lambda: ([], []))
        for key, run in groupby(chunk, _table_of):
            orders, rows = tables[key]
            rows += run
            orders += range(logged, logged := logged + len(rows) - len(orders))
        for (scope, axis, names), (orders, rows) in tables.items():
            _, _, steps, times, _, table = zip(*rows, strict=True)
            moments = [np.array(orders), np.array(steps, np.int64), np.array(times, np.float64)]
            for name, column in zip(names, zip(*table, strict=True), strict=True):
                for numeric, piece in split_by_type(moments, column):
                    pieces[scope, axis, name, numeric].append(piece)
    return joined(pieces)


def joined(pieces: Pieces) -> list[Series]:
    result = []
    for key in list(pieces):
        parts = pieces.pop(key)
        whole = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        logged, *columns = whole
        if (logged[1:] < logged[:-1]).any():
            columns = [column[np.argsort(logged)] for column in columns]
        result.append(Series(*key[:3], *columns))
    return result


def split_by_type(moments: list[Any], column: Sequence[Any]) -> Iterator[tuple[bool, list[Any]]]:
    """A column's numbers, and its other values, each as a piece. None is no value."""
    if NUMBERS.issuperset(map(type, column)):
        yield True, [*moments, _floats(column)]
        return
    objects = np.fromiter(column, object)
    numeric = np.array([type(value) in NUMBERS for value in column])
    if (other := ~numeric & np.array([value is not None for value in column])).any():
        yield False, [array[other] for array in (*moments, objects)]
    if numeric.any():
        yield True, [*(array[numeric] for array in moments), _floats(objects[numeric])]


def _floats(numbers: Any) -> NDArray[np.float64]:
    try:
        return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))  # quicker than np.array
    except struct.error:  # an integer beyond float64: by way of text it becomes infinite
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

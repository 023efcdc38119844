"""Records turned into columns, for reading."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from composable_logs.core.arrays import as_float
from composable_logs.core.record import NUMBERS, Record, series_name


class Series(NamedTuple):
    """One metric's points in the order logged. Values are float64, or objects if not numbers."""

    scope: str
    axis: str
    name: str
    steps: NDArray[np.int64]
    wall_times: NDArray[np.float64]
    values: NDArray[Any]


#: A scope, an axis, a name, and whether the values are numbers.
SeriesKey: TypeAlias = tuple[str, str, str, bool]
#: The parts of each series. A part is four arrays: the points' places in the log, their steps,
#: their wall times and their values.
Pieces: TypeAlias = dict[SeriesKey, list[list[Any]]]
#: Says by a series' name whether it is to be read; None for all.
Wanted: TypeAlias = Callable[[str], bool] | None
_table_of = itemgetter(0, 1, 4)
_MANY_TABLES = 256


def to_series(records: Iterable[Record], wanted: Wanted = None) -> list[Series]:
    pieces: Pieces = defaultdict(list)
    records, logged = iter(records), 0
    # Some thousands at a time, so that a long run is never held as Python objects.
    while chunk := list(islice(records, 4096)):
        for (scope, axis, names), points in _columns_of(chunk, logged):
            moments = [
                np.array(points[0]),
                np.array(points[1], np.int64),
                np.array(points[2], float),
            ]
            for name, column in zip(names, points[3:], strict=True):
                if wanted is None or wanted(series_name(scope, name)):
                    for numeric, piece in split_by_type(moments, column):
                        pieces[scope, axis, name, numeric].append(piece)
        logged += len(chunk)
    return joined(pieces)


def _columns_of(records: list[Record], first: int) -> Iterable[tuple[Any, list[Any]]]:
    """For each scope, axis and names: the places, the steps, the wall times and each name's values.

    Records with the same names form a table, which numpy converts in one go. If the names keep
    changing, so that the tables would be tiny, each name forms one.
    """
    tables: dict[Any, tuple[list[int], list[Record]]] = defaultdict(lambda: ([], []))
    place = first
    for key, run in groupby(records, _table_of):
        places, rows = tables[key]
        rows += run
        places += range(place, place := place + len(rows) - len(places))
    if len(tables) < _MANY_TABLES:
        for key, (places, rows) in tables.items():
            _, _, steps, times, _, table = zip(*rows, strict=True)
            yield key, [places, steps, times, *zip(*table, strict=True)]
        return
    points = defaultdict(list)
    for place, (scope, axis, step, wall_time, names, values) in enumerate(records, first):
        for name, value in zip(names, values, strict=True):
            points[scope, axis, (name,)].append((place, step, wall_time, value))
    for key, own in points.items():
        yield key, [*zip(*own, strict=True)]


def joined(pieces: Pieces) -> list[Series]:
    result = []
    for key in list(pieces):
        parts = pieces.pop(key)
        whole = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        logged, *columns = whole
        if (logged[1:] < logged[:-1]).any():
            order = np.argsort(logged)
            columns = [column[order] for column in columns]
        result.append(Series(*key[:3], *columns))
    return result


def split_by_type(moments: list[Any], column: Sequence[Any]) -> Iterator[tuple[bool, list[Any]]]:
    """A column's numbers, and its other values, each as a piece. None is no value."""
    if NUMBERS.issuperset(map(type, column)):
        yield True, [*moments, as_floats(column)]
        return
    objects = np.fromiter(column, object)
    numeric = np.array([type(value) in NUMBERS for value in column])
    if (other := ~numeric & np.array([value is not None for value in column])).any():
        yield False, [array[other] for array in (*moments, objects)]
    if numeric.any():
        yield True, [*(array[numeric] for array in moments), as_floats(objects[numeric])]


def as_floats(numbers: Any) -> NDArray[np.float64]:
    try:
        return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))  # quicker than np.array
    except struct.error:  # an integer beyond float64
        return np.array([*map(as_float, numbers)])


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

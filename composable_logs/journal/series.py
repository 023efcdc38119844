"""A journal's columns as series, for reading."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from composable_logs.core.record import series_name
from composable_logs.core.series import Pieces, Series, SeriesKey, Wanted, joined, split_by_type
from composable_logs.journal import blocks
from composable_logs.journal.blocks import OnDamage, Table
from composable_logs.journal.entries import BLOCKS, Entry, unchecked_metas
from composable_logs.journal.history import History, with_records
from composable_logs.journal.rows import ANYONE, FLOAT, OTHER, Shape
from composable_logs.journal.samples import STREAM

#: Past so many sets of names, a table with fewer rows than this is read point by point.
_MANY_SHAPES, _FEW_ROWS = 256, 16


def series_of(
    history: History,
    taker: str,
    on_damage: OnDamage,
    wanted: Wanted = None,
    *,
    unreduced: bool = False,
) -> list[Series]:
    """What a child took, or only the series whose name is `wanted`."""
    entries = history.between(history.start_of(taker))
    return series_in(entries, taker, on_damage, wanted, unreduced=unreduced)


def series_in(
    entries: Iterable[Entry],
    taker: str,
    on_damage: OnDamage,
    wanted: Wanted = None,
    *,
    unreduced: bool = False,
    unread: bool = False,
) -> list[Series]:
    """With `unread`, a value that is in a file of its own comes as a `Stored`."""
    # Tables with the same columns are joined first, so the cost of a column is paid once.
    alike: dict[tuple[Any, ...], _Alike] = {}
    loose, logged = _Loose(taker, wanted), 0
    # Its keys are set as they first appear, so that their order is not up to where blocks end.
    pieces: Pieces = {}
    for entry in with_records(entries):
        for table in blocks.tables_in(entry, on_damage):
            shape = table.shape
            if taker not in shape.takers or (unreduced and shape.reduced):
                continue
            key = shape.scope, shape.axis, shape.names, shape.types, shape.takers[taker]
            if (same := alike.get(key)) is None:
                if len(alike) >= _MANY_SHAPES and len(table) < _FEW_ROWS and not table.others:
                    loose.add(table, logged, pieces)
                    continue
                same = alike[key] = _Alike(table, taker, wanted, pieces)
            same.add(table, logged, on_damage, unread)
        logged += entry.head.rows
    while alike:
        for series, piece in alike.pop(next(iter(alike))).pieces():
            pieces[series].append(piece)
    for series, piece in loose.pieces():
        pieces[series].append(piece)
    return joined({series: parts for series, parts in pieces.items() if parts})


class Names(NamedTuple):
    """The names of a run's series of numbers, and of those with other values."""

    numbers: frozenset[str] = frozenset()
    media: frozenset[str] = frozenset()

    def __or__(self, other: "Names") -> "Names":
        return Names(self.numbers | other.numbers, self.media | other.media)


def names_in(entries: Iterable[Entry]) -> Names:
    """Of what some child took. The columns are not read, so damage shows only when they are."""
    numbers, media, last = set[str](), set[str](), b""
    for meta in unchecked_metas(entry for entry in entries if entry.head.kind in BLOCKS):
        with suppress(ValueError, KeyError, TypeError, IndexError, AttributeError):
            for table in orjson.loads(meta) if meta != last else ():
                names, types = table["names"], table["types"]
                shares = (c for taker, c in table["takers"].items() if taker != ANYONE)
                taken = {i for c in shares for i in (range(len(names)) if c is None else c)}
                for i in taken if (table["scope"], table["axis"]) != STREAM else ():
                    name = series_name(table["scope"], names[i])
                    is_other = types[i] == OTHER and not _is_number(table, types[:i].count(OTHER))
                    (media if is_other else numbers).add(name)
        last = meta
    return Names(frozenset(numbers), frozenset(media))


def _is_number(table: dict[str, Any], column: int) -> bool:
    """An integer beyond 64 bits makes its row's integers be stored as JSON."""
    cell = table["others"][column][0]
    return isinstance(cell, int) or (isinstance(cell, dict) and cell["type"] == "int")


def _chosen(shape: Shape, taker: str, wanted: Wanted) -> Sequence[int]:
    taken = shape.takers[taker]
    places = range(len(shape.names)) if taken is None else taken
    if wanted is None:
        return places
    return [i for i in places if wanted(series_name(shape.scope, shape.names[i]))]


class _Loose:
    """The numbers of small tables whose names keep changing, for which arrays would cost most."""

    def __init__(self, taker: str, wanted: Wanted) -> None:
        self._taker, self._wanted = taker, wanted
        #: By scope, axis, name and type: four cells for each point, as in a piece.
        self._points: dict[tuple[str, str, str, str], array[int]] = {}

    def add(self, table: Table, first: int, pieces: Pieces) -> None:
        shape, (steps, times, *columns) = table.shape, table.cells.tolist()
        places = range(len(steps)) if table.order is None else table.order.tolist()
        for i in _chosen(shape, self._taker, self._wanted):
            key = shape.scope, shape.axis, shape.names[i], shape.types[i]
            if (points := self._points.get(key)) is None:
                points = self._points[key] = array("q")
                pieces.setdefault((*key[:3], True), [])
            for row, value in enumerate(columns[i]):
                points.extend((first + places[row], steps[row], times[row], value))

    def pieces(self) -> Iterator[tuple[SeriesKey, list[Any]]]:
        for (scope, axis, name, kind), points in self._points.items():
            order, steps, times, values = np.frombuffer(points, np.int64).reshape(-1, 4).T.copy()
            yield (
                (scope, axis, name, True),
                [order, steps, times.view("<f8"), _floats(values, kind)],
            )


class _Alike:
    """The wanted columns of all tables that have the same names and types."""

    def __init__(self, table: Table, taker: str, wanted: Wanted, pieces: Pieces) -> None:
        self._shape = shape = table.shape
        self._chosen = _chosen(shape, taker, wanted)
        for i in self._chosen:
            for is_number in (False, True) if shape.types[i] == OTHER else (True,):
                pieces.setdefault((shape.scope, shape.axis, shape.names[i], is_number), [])
        places = blocks.column_places(shape.types)
        self._numeric = [0, 1, *(places[i] for i in self._chosen if shape.types[i] != OTHER)]
        self._others: dict[int, list[Any]] = {
            i: [] for i in self._chosen if shape.types[i] == OTHER
        }
        self._cells: list[NDArray[np.int64]] = []
        self._orders: list[NDArray[np.int64]] = []

    def add(self, table: Table, first: int, on_damage: OnDamage, unread: bool) -> None:
        if not self._chosen:
            return
        whole = len(self._numeric) == len(table.cells)
        self._cells.append(table.cells if whole else table.cells[self._numeric])
        self._orders.append(first + (np.arange(len(table)) if table.order is None else table.order))
        if self._others:
            columns = table.values(list(self._others), on_damage, unread=unread)
            for held, values in zip(self._others.values(), columns, strict=True):
                held += values

    def pieces(self) -> Iterator[tuple[SeriesKey, list[Any]]]:
        if not self._cells:
            return
        shape, cells = self._shape, np.concatenate(self._cells, axis=1)
        moments = [np.concatenate(self._orders), cells[0], cells[1].view("<f8")]
        numeric = iter(cells[2:])
        for i in self._chosen:
            series = shape.scope, shape.axis, shape.names[i]
            if shape.types[i] == OTHER:
                for is_number, piece in split_by_type(moments, self._others[i]):
                    yield (*series, is_number), piece
            else:
                yield (*series, True), [*moments, _floats(next(numeric), shape.types[i])]


def _floats(cells: NDArray[np.int64], kind: str) -> NDArray[np.float64]:
    return cells.view("<f8") if kind == FLOAT else cells.astype(np.float64)

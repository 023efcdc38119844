"""A block: the rows of one write, as a table of columns for each shape among them."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import orjson
from numpy.typing import NDArray

from composable_logs.core import codec
from composable_logs.core.columns import NumberColumns
from composable_logs.core.encoded import Encoded
from composable_logs.core.record import ENCODED, Record, Value, new_record
from composable_logs.journal import media_files
from composable_logs.journal.entries import Damage, Entry
from composable_logs.journal.rows import FLOAT, INT, OTHER, Columns, Row, Shape

#: Hears of a value or a block that cannot be read. If it returns, the rest is read.
OnDamage: TypeAlias = Callable[[Damage], None]

_CELL = np.dtype("<i8")
_MOST_REMEMBERED_BYTES = 1 << 19
#: The fields of a shape that are stored only if they differ from these.
_OPTIONAL: dict[str, Any] = dict.fromkeys(["gate", "origin", "as_of"]) | {
    "reduced": False,
    "late": False,
    "appended": False,
}


def encode(rows: Sequence[Row], files: dict[str, bytes]) -> tuple[bytes, bytes]:
    """A block's JSON part and its binary part. Its media are added to `files`, by name."""
    shapes: list[Any] = list(map(itemgetter(0), rows))
    places: dict[Shape, Any] = {shapes[0]: range(len(rows))}
    if shapes.count(shapes[0]) < len(rows):
        places = defaultdict(list)
        for place, shape in enumerate(shapes):
            places[shape].append(place)
    tables, body = [], []
    for shape, own in places.items():
        members = rows if len(places) == 1 else [rows[place] for place in own]
        table = _describe(shape, len(members))
        if OTHER in shape.types:
            columns = zip(*(row[2] for row in members), strict=True)
            table["others"] = [[_encoded(v, files) for v in column] for column in columns]
        if len(places) > 1:
            body.append(struct.pack(f"<{len(own)}q", *own))
        packed = b"".join(map(itemgetter(1), members))
        if len(members) > 1:
            packed = np.frombuffer(packed, _CELL).reshape(len(members), -1).T.tobytes()
        tables.append(table)
        body.append(packed)
    return orjson.dumps(tables), b"".join(body)


def _describe(shape: Shape, rows: int) -> dict[str, Any]:
    table = {"scope": shape.scope, "axis": shape.axis, "names": shape.names, "types": shape.types}
    more = {key: v for key, usual in _OPTIONAL.items() if (v := getattr(shape, key)) is not usual}
    return {**table, "rows": rows, "takers": dict(shape.takers), **more}


def _encoded(value: Value, files: dict[str, bytes]) -> Any:
    if isinstance(value, Encoded):
        return media_files.reference_to(value, files)
    return codec.encode_value(value)


@dataclass(frozen=True)
class Stored:
    """An image, a video, a sound or a table whose file has not been read."""

    reference: dict[str, str]
    segment: Path

    def read(self, on_damage: OnDamage) -> Encoded | None:
        value: Encoded | None = decoded(self.reference, self.segment, on_damage)
        return value


@dataclass
class Table:
    """The rows of one shape in a block."""

    shape: Shape
    #: Each row's place in the block; None if the block has no other table.
    order: NDArray[np.int64] | None
    #: The steps, the wall times, then each numeric column, all as their 64 bits.
    cells: NDArray[np.int64]
    #: The other columns, still as JSON.
    others: list[list[Any]]
    path: Path

    def __len__(self) -> int:
        return int(self.cells.shape[1])

    def records(self, columns: Columns, on_damage: OnDamage) -> list[Record]:
        shape = self.shape
        chosen = range(len(shape.names)) if columns is None else columns
        names = shape.names if columns is None else tuple(shape.names[i] for i in chosen)
        values: Any
        if columns is None and shape.types and OTHER not in shape.types:
            values = struct.iter_unpack(f"<{shape.types}", self.cells[2:].T.tobytes())
        else:
            values = zip(*self.values(chosen, on_damage), strict=True)
        steps, times = self.cells[0].tolist(), self.cells[1].view("<f8").tolist()
        fields = zip(repeat(shape.scope), repeat(shape.axis), steps, times, repeat(names), values)
        records = list(map(new_record, fields))
        if OTHER in shape.types and any(None in record.values for record in records):
            return [r.with_items({k: v for k, v in r.items() if v is not None}) for r in records]
        return records

    def numbers(self, columns: Columns) -> NumberColumns:
        """For a table that has nothing else."""
        shape, cells = self.shape, self.cells
        chosen = range(len(shape.names)) if columns is None else columns
        values = [cells[2 + i].view("<f8" if shape.types[i] == FLOAT else _CELL) for i in chosen]
        names = tuple(shape.names[i] for i in chosen)
        return NumberColumns(shape.scope, shape.axis, names, cells[0], cells[1].view("<f8"), values)

    def values(
        self, chosen: Sequence[int], on_damage: OnDamage, *, unread: bool = False
    ) -> Iterator[list[Any]]:
        """Columns as Python values, with None for one whose file is lost."""
        places = column_places(self.shape.types)
        for i in chosen:
            if (kind := self.shape.types[i]) == OTHER:
                yield [
                    Stored(cell, self.path)
                    if unread and media_files.is_reference(cell)
                    else decoded(cell, self.path, on_damage)
                    for cell in self.others[places[i]]
                ]
            else:
                yield self.cells[places[i]].view("<f8" if kind == FLOAT else _CELL).tolist()


def decoded(stored: Any, segment: Path, on_damage: OnDamage) -> Any:
    """A cell of a column that is not numeric; None if it cannot be read."""
    try:
        if media_files.is_reference(stored):
            content = media_files.load(segment.parent, media_files.name_of(stored))
            return ENCODED[stored["type"]](content)
        return codec.decode_value(stored)
    except Damage as damage:
        on_damage(damage)
    except (ValueError, KeyError, TypeError) as error:
        on_damage(Damage(f"{segment} has a value that makes no sense: {error!r}"))
    return None


def column_places(types: str) -> list[int]:
    """Where each column is: among a table's `cells` if it is numeric, else among its `others`."""
    places, numeric, other = [], 2, 0
    for kind in types:
        places.append(other if kind == OTHER else numeric)
        numeric, other = numeric + (kind != OTHER), other + (kind == OTHER)
    return places


def tables_in(entry: Entry, on_damage: OnDamage) -> list[Table]:
    try:
        meta, body = entry.read()
        try:
            return _decode(meta, body, entry.path)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Damage(f"{entry.path} has a block that makes no sense: {error!r}") from error
    except Damage as damage:
        on_damage(damage)
        return []


def _decode(meta: memoryview, body: memoryview, path: Path) -> list[Table]:
    read = _remembered_heads if len(meta) < _MOST_REMEMBERED_BYTES else _heads
    heads, cells = read(bytes(meta)), np.frombuffer(body, _CELL)
    tables, at, ordered = [], 0, len(heads) > 1
    for shape, rows, others in heads:
        width = ordered + 2 + len(shape.types) - len(others)
        own = cells[at : at + rows * width].reshape(width, rows)
        tables.append(Table(shape, own[0] if ordered else None, own[ordered:], others, path))
        at += rows * width
    return tables


def _heads(meta: bytes) -> list[tuple[Shape, int, list[list[Any]]]]:
    """For each table of a block's JSON part: its shape, its rows and its columns of others."""
    heads = []
    for table in orjson.loads(meta):
        shape, rows, others = _shape(table), table["rows"], table.get("others", [])
        if rows < 1 or [*map(len, others)] != [rows] * shape.types.count(OTHER):
            raise ValueError("its columns differ in length")
        heads.append((shape, rows, others))
    return heads


#: Most blocks have the same JSON part as the one before, and each child's writer reads them all.
_remembered_heads = lru_cache(maxsize=8)(_heads)


def _shape(table: dict[str, Any]) -> Shape:
    names, types = tuple(table["names"]), table["types"]
    takers = {name: None if c is None else tuple(c) for name, c in table["takers"].items()}
    if len(names) != len(types) or types.strip(FLOAT + INT + OTHER):
        raise ValueError("its names and types differ")
    if {*map(type, (table["scope"], table["axis"], *names))} != {str}:
        raise ValueError("a name is no text")
    for columns in filter(None, takers.values()):
        if {*map(type, columns)} != {int} or min(columns) < 0 or max(columns) >= len(names):
            raise ValueError("a child took a column that is not there")
    more = {key: table[key] for key in _OPTIONAL if key in table}
    return Shape(
        table["scope"], table["axis"], more.pop("gate", None), names, types, takers, **more
    )


def files_of(entry: Entry, on_damage: OnDamage) -> dict[str, bytes]:
    """The media that a block names, by their files' names."""
    found = {}
    for table in tables_in(entry, on_damage):
        cells = (cell for column in table.others for cell in column)
        for name in map(media_files.name_of, filter(media_files.is_reference, cells)):
            try:
                found[name] = media_files.load(entry.path.parent, name)
            except Damage as damage:
                on_damage(damage)
    return found


def taken_by(taker: str, tables: Sequence[Table], on_damage: OnDamage) -> list[Record]:
    """What one child took of a block, in the order logged."""
    own = [table for table in tables if taker in table.shape.takers]
    found = [table.records(table.shape.takers[taker], on_damage) for table in own]
    records = _in_order(own, found)
    return [r for r in records if r.names] if any(t.others for t in own) else records


def shaped(
    tables: Sequence[Table], on_damage: OnDamage, taker: str | None = None
) -> list[tuple[Shape, Record]]:
    """The tables' rows with their shapes, in the order logged: whole, or what a child took."""
    own = [table for table in tables if taker is None or taker in table.shape.takers]
    found = []
    for table in own:
        columns = None if taker is None else table.shape.takers[taker]
        found.append([(table.shape, record) for record in table.records(columns, on_damage)])
    return [pair for pair in _in_order(own, found) if pair[1].names]


def _in_order(tables: Sequence[Table], found: list[list[Any]]) -> list[Any]:
    if len(found) < 2:
        return found[0] if found else []
    flat = [item for items in found for item in items]
    order = np.concatenate([table.order for table in tables if table.order is not None])
    return [flat[place] for place in np.argsort(order).tolist()]

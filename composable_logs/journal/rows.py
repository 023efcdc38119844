"""A row: a record on its way into the journal, with who took it."""

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from composable_logs.core.record import Record, Value

#: Takes the one copy of each value from which a child that was not there is filled.
ANYONE = "*"
#: The type of a column: float64, int64, or anything else, which is stored as JSON.
FLOAT, INT, OTHER = "d", "q", "j"
_TYPES: dict[type, str] = {float: FLOAT, int: INT}
_BLOCK_ROWS, _BLOCK_VALUES = 1024, 16_384
#: Text and media can be large, so few of them go into one block.
_ROWS_WITH_MEDIA = 8
_MOST_CACHED_SHAPES = 256

#: Which of a record's values a child took, by their places; None for all.
Columns: TypeAlias = tuple[int, ...] | None


@dataclass(frozen=True, eq=False)
class Shape:
    """What the rows of one table have in common. Rows are grouped by its identity."""

    scope: str
    axis: str
    #: The interval that gated the call; None for `write()`.
    gate: str | None
    names: tuple[str, ...]
    types: str
    takers: Mapping[str, Columns]
    #: For a row that is not a call as it came: the child whose reducer made it, or from whose
    #: files it was imported.
    origin: str | None = None
    reduced: bool = False
    #: Whether the call came after a mark and belongs to its checkpoint.
    late: bool = False
    #: The trainer's own step at the call, if the record was logged at another.
    as_of: int | None = None
    #: Whether a script appended the record. It then passes every gate, and moves none.
    appended: bool = False

    @cached_property
    def packer(self) -> struct.Struct:
        """Packs the step, the wall time and the numbers."""
        return struct.Struct("<qd" + self.types.replace(OTHER, ""))

    @cached_property
    def rows_per_block(self) -> int:
        most = _ROWS_WITH_MEDIA if OTHER in self.types else _BLOCK_ROWS
        return max(min(most, _BLOCK_VALUES // (len(self.names) or 1)), 1)

    def trainer_step(self, step: int) -> int:
        """The step that says whether a checkpoint includes a row."""
        return step if self.as_of is None else self.as_of


class Note(NamedTuple):
    """An entry that is no block, such as a mark."""

    kind: int
    meta: Mapping[str, Any]
    body: Mapping[str, Any] | None = None


#: A shape, the packed numbers and the other values. A note travels as `(None, b"", note)`,
#: and so does an entry that is copied as it is.
Row: TypeAlias = tuple[Shape | None, bytes, Any]


def types_of(values: Sequence[Value]) -> str:
    return "".join([_TYPES.get(type(value), OTHER) for value in values])


def row_of(shape: Shape, record: Record) -> Row:
    """`record` has the shape's names."""
    numbers: Sequence[Value] = record.values
    others: Sequence[Value] = ()
    if OTHER in shape.types:
        typed = list(zip(shape.types, record.values, strict=True))
        numbers = [value for kind, value in typed if kind != OTHER]
        others = [value for kind, value in typed if kind == OTHER]
    try:
        return shape, shape.packer.pack(record.step, record.wall_time, *numbers), others
    except struct.error:
        if INT not in shape.types:
            raise
        # An integer beyond 64 bits.
        return row_of(replace(shape, types=shape.types.replace(INT, OTHER)), record)


def note_row(note: Note) -> Row:
    return None, b"", note


def part_of(record: Record, columns: Columns) -> Record:
    if columns is None:
        return record
    names, values = record.names, record.values
    return Record(*record[:4], tuple(names[i] for i in columns), tuple(values[i] for i in columns))


class ShapeCache:
    """Makes rows of stored records, such that those which are alike share a shape."""

    def __init__(self) -> None:
        self._shapes: dict[tuple[Any, ...], Shape] = {}

    def row(
        self,
        record: Record,
        gate: str | None,
        takers: Mapping[str, Columns],
        origin: str | None = None,
        *,
        reduced: bool = False,
        late: bool = False,
        as_of: int | None = None,
        appended: bool = False,
    ) -> Row:
        columns = record.scope, record.axis, gate, record.names, types_of(record.values)
        flags = origin, reduced, late, as_of, appended
        key = (*columns, *takers.items(), *flags)
        if (shape := self._shapes.get(key)) is None:
            if len(self._shapes) > _MOST_CACHED_SHAPES:
                self._shapes.clear()
            shape = self._shapes[key] = Shape(*columns, takers, *flags)
        return row_of(shape, record)

    def copy(self, shape: Shape, record: Record, takers: Mapping[str, Columns]) -> Iterator[Row]:
        """A stored row once more, no longer as a late one. Nothing if nobody takes it."""
        if record.names != shape.names:  # a file of it is lost
            own = {
                n: shape.names if c is None else [shape.names[i] for i in c]
                for n, c in takers.items()
            }
            takers = {n: places for n in own if (places := places_of(record, own[n])) != ()}
        if takers:
            yield self.row(
                *(record, shape.gate, takers, shape.origin),
                reduced=shape.reduced,
                as_of=shape.as_of,
                appended=shape.appended,
            )


def places_of(record: Record, names: Collection[str]) -> Columns:
    places = tuple(i for i, name in enumerate(record.names) if name in names)
    return None if len(places) == len(record.names) else places

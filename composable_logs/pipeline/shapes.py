"""Remembering, for each set of names and types, who takes what, so that it is worked out once."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol, TypeAlias

from composable_logs.core.record import Value
from composable_logs.journal.rows import ANYONE, OTHER, Columns, Shape, types_of
from composable_logs.pipeline.lanes import Lane
from composable_logs.pipeline.quick import Quick

_MOST_REMEMBERED_NAMES = 200_000
_MOST_SHAPES = 4096

#: A lane, and the values that it takes of a call.
Share: TypeAlias = tuple[Lane, Columns]


class Lanes(Protocol):
    """What a layout needs to know of a stream."""

    scope: str
    axis: str
    gate: str | None
    lanes: list[Lane]


class Layout:
    """The names of a record and the types of its values."""

    def __init__(self, names: tuple[str, ...], values: Sequence[Value]) -> None:
        self.names = names
        self._kinds = tuple(map(type, values))
        self._types = types_of(values)
        self.is_plain = OTHER not in self._types
        self._columns: dict[Lane, Columns] = {}
        self._shapes: dict[tuple[Any, ...], tuple[Shape, Columns]] = {}
        #: For each stream that has had it; None at first, as many layouts never come again.
        self.quick: dict[Lanes, Quick | None] = {}

    def columns(self, lane: Lane) -> Columns:
        if lane not in self._columns:
            self._columns[lane] = lane.taker.columns(lane.scope, self.names, self._kinds)
        return self._columns[lane]

    def columns_without(self, lane: Lane, names: Collection[str]) -> Columns:
        own = self._union([self.columns(lane)])
        return tuple(i for i in own if self.names[i] not in names)

    def call_shape(
        self, stream: Lanes, takers: tuple[Share, ...], late: bool, as_of: int | None
    ) -> tuple[Shape, Columns]:
        """The shape of a call that these lanes take, and the part of the call that is stored."""
        if (found := self._shapes.get(key := (stream, takers, late, as_of))) is None:
            taken = [columns for _, columns in takers]
            folded = [self.columns(lane) for lane in stream.lanes if late and lane.reduces]
            kept = self._union([*taken, *folded])
            shares = {lane.taker.name: self._within(kept, [own]) for lane, own in takers}
            shares |= {ANYONE: self._within(kept, taken)} if takers else {}
            names, types = self.names, self._types
            if len(kept) < len(names):
                names, types = tuple(names[i] for i in kept), "".join(types[i] for i in kept)
            place = stream.scope, stream.axis, stream.gate
            shape = Shape(*place, names, types, shares, late=late, as_of=as_of)
            found = self._remember(key, shape, None if names == self.names else tuple(kept))
        return found

    def reduced_shape(self, stream: Lanes, lane: Lane, as_of: int | None) -> Shape:
        """The shape of what a reducer made. It stands in for values that no child takes raw."""
        if (found := self._shapes.get(key := (stream, lane, as_of))) is None:
            ranked = sorted(stream.lanes, key=lambda other: (other.reduces, other.interval))
            better = [other.taker for other in ranked[: ranked.index(lane)]]
            alone = tuple(
                i
                for i, name in enumerate(self.names)
                if not any(taker.takes(stream.scope, name, self._kinds[i]) for taker in better)
            )
            name = lane.taker.name
            shares: dict[str, Columns] = {name: None}
            shares |= {ANYONE: None if len(alone) == len(self.names) else alone} if alone else {}
            place = stream.scope, stream.axis, stream.gate
            shape = Shape(*place, self.names, self._types, shares, name, True, as_of=as_of)
            found = self._remember(key, shape, None)
        return found[0]

    def _union(self, taken: Sequence[Columns]) -> list[int]:
        if None in taken:
            return list(range(len(self.names)))
        return sorted({i for columns in taken for i in columns or ()})

    def _within(self, kept: list[int], taken: Sequence[Columns]) -> Columns:
        if None in taken:
            return None
        own = set(self._union(taken))
        return None if len(own) == len(kept) else tuple(p for p, i in enumerate(kept) if i in own)

    def _remember(
        self, key: tuple[Any, ...], shape: Shape, columns: Columns
    ) -> tuple[Shape, Columns]:
        if len(self._shapes) > _MOST_SHAPES:
            self._shapes.clear()
        self._shapes[key] = shape, columns
        return shape, columns


class Shapes:
    """The layouts that have been seen, up to a limit, by their names followed by their types."""

    def __init__(self) -> None:
        self.layouts: dict[tuple[Any, ...], Layout] = {}
        self._names = 0

    def layout(self, names: tuple[str, ...], values: Sequence[Value]) -> Layout:
        if (layout := self.layouts.get(key := (*names, *map(type, values)))) is None:
            self._names += len(names) + 20  # a layout itself takes as much room as that
            if self._names > _MOST_REMEMBERED_NAMES:
                self.layouts.clear()
                self._names = len(names)
            layout = self.layouts[key] = Layout(names, values)
        return layout

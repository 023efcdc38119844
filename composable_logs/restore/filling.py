"""Giving a child the records of a stretch that it was not there for, through its own gates."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from composable_logs.core.gate import split_stream_key, stream_key
from composable_logs.core.mark import NAMES, GateState, gates_of
from composable_logs.core.record import Record
from composable_logs.journal.rows import Row, Shape, ShapeCache, part_of
from composable_logs.pipeline.lanes import Lane, ReducingLane, Writing, lane_for
from composable_logs.pipeline.taker import Taker


class Filled(NamedTuple):
    """A record for the child, with the interval that gated it."""

    record: Record
    gate: str | None
    appended: bool = False


class Filler:
    """One child's lanes, fed with stored rows in place of calls."""

    def __init__(self, taker: Taker, start: GateState | None = None) -> None:
        """`start` is the state at the mark from which it is filled."""
        start = start or {}
        self._taker = taker
        self._stored = dict(start.get(gates_of(taker.name), {}))
        #: For each stream, the names that the child has got at its last step.
        self._names = {key: set(names) for key, names in start.get(NAMES, {}).items()}
        self._lanes: dict[str, Lane | None] = {}
        #: For each stream, a state for each origin of its rows, the one used last at the end.
        #: Imported rows come a store at a time, so each store's steps need a gate of their own.
        self._states: dict[str, dict[str | None, Any]] = {}
        self._shapes = ShapeCache()

    def fill(self, rows: Iterable[tuple[Shape, Record]]) -> Iterator[Filled]:
        for shape, record in rows:
            key = stream_key(shape.scope, shape.axis, shape.gate)
            if key not in self._lanes:
                self._lanes[key] = lane_for(self._taker, shape.scope, shape.axis, shape.gate)
            if (lane := self._lanes[key]) is None:
                continue
            columns = self._taker.columns(shape.scope, record.names, [*map(type, record.values)])
            if columns != () and shape.appended:
                yield Filled(part_of(record, columns), shape.gate, appended=True)
            elif columns != ():
                for made in self._offer(key, lane, shape.origin, part_of(record, columns)):
                    yield Filled(made, shape.gate)

    def _offer(self, key: str, lane: Lane, origin: str | None, record: Record) -> list[Record]:
        states = self._states.setdefault(key, {})
        if origin in states:
            state = states.pop(origin)
        elif not states:
            state = lane.load(self._stored.get(key, {}))
        else:
            state = lane.start if origin else states.pop(next(reversed(states)))
        if isinstance(lane, ReducingLane):
            if state.seen is not None and record.step > state.seen + 1:
                self._taker.warnings.once(
                    f"{self._taker.name!r} is filled from the journal, which has only the steps "
                    "that other backends took, so its reducer covers only those of that stretch"
                )
            states[origin], made = lane.fold(state, record)
            return made
        # A row that is no call has been through a gate already, which may not be known.
        if lane.interval <= (1 if origin else 0) or lane.opens(state, record.step):
            states[origin], self._names[key] = record.step, set(record.names)
            return [record]
        states[origin] = state
        if record.step != state:
            return []
        names = self._names.setdefault(key, set())
        new = {name: value for name, value in record.items() if name not in names}
        names.update(new)
        return [record.with_items(new)] if new else []

    def write_reduced(self, how: Writing) -> Iterator[Filled]:
        for key, states in self._states.items():
            if isinstance(lane := self._lanes[key], ReducingLane):
                for origin, state in list(states.items()):
                    states[origin], made = how(lane, state)
                    yield from (Filled(record, split_stream_key(key)[2]) for record in made)

    def gates(self) -> dict[str, Any]:
        found = dict(self._stored)
        for key, states in self._states.items():
            if lane := self._lanes[key]:
                found[key] = lane.dump(states[next(reversed(states))])
        return found

    def rows(self, filled: Iterable[Filled]) -> Iterator[Row]:
        """As rows that only this child takes."""
        name = self._taker.name
        for record, gate, appended in filled:
            yield self._shapes.row(record, gate, {name: None}, name, appended=appended)

"""The calls that share a scope, an axis and a gate, and what the children make of each."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from composable_logs.core.base import BaseLogger
from composable_logs.core.gate import is_scoped, stream_key
from composable_logs.core.mark import COUNTS, NAMES, STEPS, GateState, gates_of
from composable_logs.core.record import Record
from composable_logs.journal.rows import Shape, part_of
from composable_logs.pipeline.lanes import Lane, ReducingLane, Writing
from composable_logs.pipeline.quick import Quick
from composable_logs.pipeline.shapes import Layout, Shapes

#: A record that is to be written, with who takes it.
Delivery: TypeAlias = tuple[Shape, Record]


class StreamState(NamedTuple):
    """All that a stream remembers. The quick way builds it as a plain tuple."""

    #: The highest step so far, and the last.
    top: float
    last: int | None
    #: The names of the last call, and of the earlier calls at its step.
    names: tuple[str, ...]
    earlier_names: Counter[str] | None
    #: The state of each lane.
    gates: tuple[Any, ...]


class Stream:
    """A lane for each child, and their state. `decide` changes nothing; the pipeline commits."""

    __slots__ = (
        *("axis", "called", "careful_until", "first_new", "gate", "high", "in_step", "interval"),
        *("key", "lanes", "nested", "quick", "repeated", "repeats", "scope", "shapes", "shut_out"),
        *("state", "top"),
    )

    def __init__(self, scope: str, axis: str, gate: str | None, shapes: Shapes) -> None:
        self.scope, self.axis, self.gate = scope, axis, gate
        self.key = stream_key(scope, axis, gate)
        self.shapes = shapes
        self.lanes: list[Lane] = []
        self.state: tuple[Any, ...] = StreamState(-math.inf, None, (), None, ())
        #: No child takes a step between `top`, the highest so far, and `high`.
        self.top: float = -math.inf
        self.high: float = -math.inf
        #: Whether all lanes take the same calls, whole; and if so at which interval.
        self.in_step, self.interval = False, 0
        #: The quick way for the names of the last call, if there is one.
        self.quick: Quick | None = None
        #: The same for payloads that are not flat and plain, by their own keys and types.
        self.nested: dict[tuple[Any, ...], Quick | None] = {}
        #: Steps up to here need more than the quick way: see `Pipeline.take`.
        self.careful_until: float = math.inf
        #: From a restore until the step moves on: how often each name is skipped at the last step,
        #: as the run has those values already; and how often it has been.
        self.repeats: dict[str, float] = {}
        self.repeated: Counter[str] = Counter()
        #: For a finished job that is run again, until it gets here: the first step that is new.
        self.first_new: float = -math.inf
        #: Whether there was a call, and whether one found every gate shut.
        self.called = self.shut_out = False

    @property
    def last(self) -> int | None:
        return self.state[1]  # type: ignore[no-any-return]

    def add(self, lane: Lane | None) -> None:
        if lane is not None:
            self.lanes.append(lane)
            alike = all(other.interval == lane.interval for other in self.lanes)
            plain = not any(other.reduces or other.taker.filter for other in self.lanes)
            self.interval = lane.interval if alike and plain else -1
            self.set_state((*self.state[:4], (*self.state[4], lane.start)))

    def gates(self) -> Iterator[tuple[Lane, Any]]:
        return zip(self.lanes, self.state[4], strict=True)

    @property
    def reduces(self) -> bool:
        return any(lane.reduces for lane in self.lanes)

    @property
    def awaits_a_skip(self) -> bool:
        """Whether a default interval may skip calls, and none has been seen to so far."""
        return not self.shut_out and self.is_thinned_by_default

    @property
    def is_thinned_by_default(self) -> bool:
        if not self.gate or self.reduces:
            return False
        least = min((lane.interval for lane in self.lanes), default=0)
        return bool(1 < least == getattr(BaseLogger, self.gate))

    def last_written(self, child: str) -> int | None:
        return next((lane.last(g) for lane, g in self.gates() if lane.taker.name == child), None)

    def due(self, step: int) -> list[Lane]:
        """The lanes that may take something of a call. The step just written takes new names."""
        return [
            lane
            for lane, gate in self.gates()
            if lane.reduces or lane.opens(gate, step) or gate == step == self.last
        ]

    def names_at(self, state: tuple[Any, ...], step: int) -> set[str]:
        """Those that have been logged at a step, if it is the last."""
        _, last, names, earlier, _ = state
        return {*names, *(earlier or ())} if step == last else set()

    def bounds(self, state: tuple[Any, ...]) -> tuple[float, bool]:
        """`high` and `in_step` for a state."""
        gates = state[4]
        if gates and self.interval >= 0 and gates.count(gates[0]) == len(gates):
            return self.lanes[0].next_step(gates[0]), True
        steps = [lane.next_step(gate) for lane, gate in zip(self.lanes, gates, strict=True)]
        return min(steps, default=math.inf), False

    def set_state(self, state: tuple[Any, ...]) -> None:
        high, in_step = self.bounds(state)
        self.state, self.top, self.high, self.in_step = state, state[0], high, in_step

    # Deciding

    def decide(
        self, state: tuple[Any, ...], call: Record, layout: Layout, late: bool, as_of: int | None
    ) -> tuple[tuple[Any, ...], list[Delivery]]:
        """The state after a call, and what is to be written."""
        top, last, names, earlier, before = state
        step, gates, takers = call.step, list(before), []
        made: list[Delivery] = []
        for i, lane in enumerate(self.lanes):
            if isinstance(lane, ReducingLane):
                if (columns := layout.columns(lane)) != ():
                    gates[i], records = lane.fold(gates[i], part_of(call, columns))
                    made += [self._reduced(lane, record, as_of) for record in records]
            elif lane.opens(gates[i], step):
                if (columns := layout.columns(lane)) != ():
                    gates[i] = step
                    takers.append((lane, columns))
            elif gates[i] == step == last and (
                columns := layout.columns_without(lane, self.names_at(state, step))
            ):
                takers.append((lane, columns))
        if takers or late:  # a late call is kept even if it only went into a window
            shape, columns = layout.call_shape(self, tuple(takers), late, as_of)
            if shape.names:
                made.append((shape, part_of(call, columns)))
        if step == last:
            earlier = Counter(earlier)
            earlier.update(names)
        else:
            earlier = None
        return (max(top, step), step, call.names, earlier, tuple(gates)), made

    def decide_to_write(
        self, state: tuple[Any, ...], how: Writing
    ) -> tuple[tuple[Any, ...], list[Delivery]]:
        """The same for writing what reducers hold, with no call."""
        gates, made = list(state[4]), []
        for i, lane in enumerate(self.lanes):
            if isinstance(lane, ReducingLane):
                gates[i], records = how(lane, gates[i])
                made += [self._reduced(lane, record, None) for record in records]
        return (*state[:4], tuple(gates)), made

    def offer(self, call: Record, as_of: int | None = None) -> list[Delivery]:
        """Decide and commit, for a stream that only one thread knows."""
        layout = self.shapes.layout(call.names, call.values)
        self.state, made = self.decide(self.state, call, layout, False, as_of)
        return made

    def _reduced(self, lane: Lane, record: Record, as_of: int | None) -> Delivery:
        layout = self.shapes.layout(record.names, record.values)
        return layout.reduced_shape(self, lane, as_of), record

    # As a mark stores it

    def dump(self, state: tuple[Any, ...], into: GateState) -> None:
        top, last, names, earlier, gates = state
        if last is not None:
            into.setdefault(STEPS, {})[self.key] = [top, last]
            into.setdefault(NAMES, {})[self.key] = sorted({*names, *(earlier or ())})
        if is_scoped(self.gate) and last is not None:
            counts = Counter(earlier) + Counter(names)
            if several := {name: count for name, count in counts.items() if count > 1}:
                into.setdefault(COUNTS, {})[self.key] = [last, several]
        for lane, gate in zip(self.lanes, gates, strict=True):
            if gate is not lane.start:
                into.setdefault(gates_of(lane.taker.name), {})[self.key] = lane.dump(gate)

    def load(self, stored: GateState) -> None:
        top, last = stored.get(STEPS, {}).get(self.key, (-math.inf, None))
        names = tuple(stored.get(NAMES, {}).get(self.key, ()))
        gates = []
        for lane in self.lanes:
            own = stored.get(gates_of(lane.taker.name), {}).get(self.key)
            gates.append(lane.start if own is None else lane.load(own))
        counted_at, several = stored.get(COUNTS, {}).get(self.key, (None, {}))
        earlier = Counter({name: n - 1 for name, n in several.items() if counted_at == last})
        self.set_state(StreamState(top, last, names, earlier, tuple(gates)))
        # An evaluation that a kill has cut short is logged again, and only its rest is new.
        counts = {name: earlier[name] + 1 if is_scoped(self.gate) else math.inf for name in names}
        self.repeats, self.first_new = counts, -math.inf

    def without_repeats(self, call: Record) -> Record:
        """For a call at the last step. What it leaves out is counted."""
        old = {name for name in call.names if self.repeated[name] < self.repeats.get(name, 0)}
        self.repeated.update(old)
        return call.with_items({name: value for name, value in call.items() if name not in old})

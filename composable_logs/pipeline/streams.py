"""All the streams of some children, and their state as a mark stores it."""

from collections.abc import Iterable, Iterator

from composable_logs.core.backend import StoreHooks
from composable_logs.core.gate import split_stream_key, stream_key
from composable_logs.core.mark import STEPS, GateState, gates_of
from composable_logs.core.record import Record
from composable_logs.journal.rows import Columns, Shape
from composable_logs.pipeline.lanes import ReducingLane, lane_for
from composable_logs.pipeline.shapes import Shapes
from composable_logs.pipeline.stream import Delivery, Stream
from composable_logs.pipeline.taker import Taker


class Streams:
    """The streams of some children. A rewind and a replay make their own, for stored rows."""

    def __init__(self, takers: Iterable[Taker] = (), state: GateState | None = None) -> None:
        self.takers = list(takers)
        self.shapes = Shapes()
        self.by_key: dict[str, Stream] = {}
        self.load(state or {})

    def __iter__(self) -> Iterator[Stream]:
        return iter(list(self.by_key.values()))

    def add(self, taker: Taker) -> None:
        self.takers.append(taker)
        self.shapes.layouts.clear()
        for stream in self:
            stream.add(lane_for(taker, stream.scope, stream.axis, stream.gate))

    def get(self, scope: str, axis: str, gate: str | None) -> Stream:
        if (stream := self.by_key.get(stream_key(scope, axis, gate))) is None:
            stream = Stream(scope, axis, gate, self.shapes)
            for taker in self.takers:
                stream.add(lane_for(taker, scope, axis, gate))
            stream = self.by_key.setdefault(stream.key, stream)
        return stream

    def shares(self, record: Record) -> dict[str, Columns]:
        """What each store takes of an appended record, which passes no gate."""
        kinds = [*map(type, record.values)]
        stores = (taker for taker in self.takers if isinstance(taker.backend, StoreHooks))
        found = {store.name: store.columns(record.scope, record.names, kinds) for store in stores}
        return {name: columns for name, columns in found.items() if columns != ()}

    def offer(self, shape: Shape, record: Record) -> list[Delivery]:
        """Log a stored row again."""
        return self.get(shape.scope, shape.axis, shape.gate).offer(record, shape.as_of)

    def close_windows(self) -> Iterator[Delivery]:
        for stream in self:
            stream.state, made = stream.decide_to_write(stream.state, ReducingLane.close)
            yield from made

    def expect_repeats(self) -> None:
        """The loop goes back to the checkpoint, and may log its step once more."""
        for stream in self:
            stream.repeated.clear()

    def dump(self) -> GateState:
        state: GateState = {}
        for stream in self:
            stream.dump(stream.state, state)
        return state

    def load(self, state: GateState) -> None:
        for section in (STEPS, *(gates_of(taker.name) for taker in self.takers)):
            for key in state.get(section, ()):
                self.get(*split_stream_key(key))
        for stream in self:
            stream.load(state)

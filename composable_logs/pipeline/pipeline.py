"""From a call to rows in memory. This is all that the training thread does for a record."""

import math
import struct
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from composable_logs.core.errors import Warnings
from composable_logs.core.gate import is_scoped
from composable_logs.core.mark import Mark
from composable_logs.core.record import Record, Value, as_step, new_record
from composable_logs.core.text import as_text
from composable_logs.journal.rows import Row, Shape, part_of, row_of
from composable_logs.pipeline.lanes import Writing
from composable_logs.pipeline.quick import Quick, compiled_packer, flat_packer
from composable_logs.pipeline.reading import values_for
from composable_logs.pipeline.shapes import Layout
from composable_logs.pipeline.stream import Stream
from composable_logs.pipeline.streams import Streams
from composable_logs.pipeline.unwritten import (
    warn_of_a_repeat,
    warn_of_a_step_back,
    warn_of_doubles,
)

_MOST_NESTINGS = 64

#: Says whether a record may be logged.
Guard: TypeAlias = Callable[[Stream, Record], bool]


class Outlet(Protocol):
    """Where the rows go."""

    #: Appending to this list is what logs a row.
    waiting: list[Row]
    #: The children that are called at once, by name.
    direct: dict[str, Callable[[Record], None]]
    #: The share of a block that may be logged before `rows_are_waiting` is called.
    room: float

    def rows_are_waiting(self, weight: float) -> None:
        """`weight` is the share of a block that the last row takes."""

    def late_row_is_waiting(self) -> None:
        """The trainer takes the row as part of its checkpoint, and will not log it again."""

    def raise_deferred(self) -> None:
        """Raise what a child's error policy asks for, if anything."""


class Pipeline:
    """The live streams of an attempt.

    A call is committed by a few assignments and one append, with no call or loop between them.
    CPython runs a signal handler, or another thread, only at a call or a loop. So a handler that
    raises, logs or saves finds the gates and the rows in agreement.
    """

    def __init__(self, outlet: Outlet, warnings: Warnings) -> None:
        self.lock = threading.RLock()
        self.streams = Streams()
        self._outlet = outlet
        self._warnings = warnings
        self._layouts = self.streams.shapes.layouts
        self._mark: Mark | None = None
        self._guard: Guard | None = None
        self._ungated = False
        self._changes = 0

    def stream(self, scope: str, axis: str, gate: str | None) -> Stream:
        return self.streams.get(as_text(scope), as_text(axis), gate)

    def follow(self, mark: Mark | None) -> None:
        """From now on, a record that this mark covers is late."""
        self._mark = mark
        self.slow_down()

    def guard(self, guard: Guard | None, *, ungated: bool = False) -> None:
        """Ask before each record is logged; with `ungated`, also if every gate is shut."""
        self._guard, self._ungated = guard, ungated
        self.slow_down()

    def slow_down(self) -> None:
        """Send the next call of every stream the careful way, which looks at what has changed."""
        self._changes += 1
        for stream in self.streams:
            stream.high, stream.careful_until = -math.inf, math.inf

    # Calls

    def take(self, stream: Stream, data: Any, step: int) -> None:
        # Most calls are a dict of numbers, under the same names as the call before.
        quick = stream.quick
        if not (quick and type(data) is dict and self._take_quickly(stream, quick, data, step)):
            self._take_slowly(stream, data, step)

    def _take_slowly(self, stream: Stream, data: Any, step: int) -> None:
        if type(step) is not int or step.bit_length() > 63:
            step = as_step(step)
        with self.lock:
            if step <= stream.careful_until or step < stream.high:
                self.take_carefully(stream, data, step)
                return
            if step < stream.top:
                warn_of_a_step_back(stream, step, self._warnings)
            form = (*data, *map(type, data.values())) if type(data) is dict else ()
            layout = self._layouts.get(form)
            is_plain = layout is not None and layout.is_plain
            quick = layout.quick.get(stream) if layout and is_plain else stream.nested.get(form)
            stream.quick = quick
            if quick and self._take_quickly(stream, quick, data, step):
                return
            if not (found := data if is_plain else self._values(stream, data, step)):
                return
            values, was_in_step = tuple(found.values()), stream.in_step
            layout = self.streams.shapes.layout(tuple(found), values)
            flat = layout.quick.get(stream)
            if flat and form and was_in_step and not is_plain and stream.nested.get(form, True):
                self._learn_nesting(stream, form, flat, data)
            if not (flat and self._take_quickly(stream, flat, found, step)):
                fields = stream.scope, stream.axis, step, time.time(), layout.names, values
                self._commit(stream, new_record(fields), layout, None)
                self._outlet.raise_deferred()

    def _learn_nesting(
        self, stream: Stream, form: tuple[Any, ...], flat: Quick, data: dict[Any, Any]
    ) -> None:
        """`flat` is the quick way for the record that every lane has just made of `data`."""
        if len(stream.nested) > _MOST_NESTINGS:
            stream.nested.clear()
        # Where a lane takes arrays, these could not be read, and the next ones may be.
        skips_arrays = not any(lane.takes_arrays for lane in stream.lanes)
        scoped = is_scoped(stream.gate)
        pack = compiled_packer(flat.shape, data, skips_arrays=skips_arrays, scoped=scoped)
        stream.nested[form] = Quick(flat.shape, flat.lanes, pack) if pack else None

    def take_carefully(
        self, stream: Stream, data: Any, step: int, as_of: int | None = None
    ) -> None:
        """`as_of` is the trainer's own step, if the record is logged at another."""
        with self.lock:
            if step < stream.top and not self._ungated:
                warn_of_a_step_back(stream, step, self._warnings)
            if found := self._values(stream, data, step):
                moment = stream.scope, stream.axis, step, time.time()
                self.admit(stream, Record(*moment, tuple(found), tuple(found.values())), as_of)
            self._aim(stream)
            self._outlet.raise_deferred()

    def admit(self, stream: Stream, record: Record, as_of: int | None = None) -> None:
        """Log a record, unless it repeats one from before a resume or the guard refuses it."""
        if stream.repeats and record.step == stream.last:
            record = stream.without_repeats(record)
        if not record.names or (self._guard and not self._guard(stream, record)):
            return
        if record.step < stream.first_new:
            return
        stream.first_new = -math.inf
        if stream.repeats and record.step != stream.last:
            stream.repeats = {}
            warn_of_doubles(stream, record.step, self._warnings)
        self._commit(stream, record, self.streams.shapes.layout(*record[4:]), as_of)

    def receive(self, record: Record, gate: str | None) -> None:
        """Log a record that a forked worker has sent."""
        stream = self.stream(record.scope, record.axis, gate)
        if stream.due(record.step):
            self.admit(stream, record)
        else:
            stream.shut_out = True
        warn_of_a_step_back(stream, record.step, self._warnings)

    def write_reduced(self, how: Writing) -> None:
        """Write what reducers hold."""
        for stream in self.streams:
            while stream.reduces:
                before = stream.state
                state, made = stream.decide_to_write(before, how)
                rows = [row_of(*delivery) for delivery in made]
                if not rows:
                    break
                if stream.state is before:  # no handler has cut in
                    stream.state = state
                    self._outlet.waiting.extend(rows)
                    for delivery in made:
                        self._hand_over(*delivery)
                    break

    def _aim(self, stream: Stream) -> None:
        """Work out which of the stream's next calls may be skipped, or go the quick way."""
        changes, state = self._changes, stream.state
        counter = self._mark.counter(stream.axis) if self._mark else None
        may_repeat = stream.repeats or stream.first_new > -math.inf
        sees_all = self._ungated or stream.awaits_a_skip
        limit = math.inf if self._guard or may_repeat or sees_all else counter
        high = -math.inf if sees_all else stream.bounds(state)[0]
        if changes == self._changes and stream.state is state:
            stream.high, stream.careful_until = high, -math.inf if limit is None else limit

    # Committing

    def _take_quickly(self, stream: Stream, quick: Quick, data: dict[Any, Any], step: int) -> bool:
        """For numbers at a new step that every child takes whole. Returns whether it was one.

        It needs no lock: whatever must not meet a call first raises `careful_until`.
        """
        try:
            if type(step) is not int or (packed := quick.pack(data, step)) is None:
                return False
        except struct.error:  # an integer beyond 64 bits
            return False
        shape, outlet = quick.shape, self._outlet
        if not (
            stream.in_step and stream.careful_until < step > stream.top and step >= stream.high
        ):
            return False
        stream.state = step, step, shape.names, None, (step,) * quick.lanes
        stream.top, stream.high = step, step + stream.interval
        outlet.waiting.append((shape, packed, ()))
        outlet.room -= quick.weight
        if outlet.direct or outlet.room <= 0:
            if outlet.direct:
                numbers = shape.packer.unpack(packed)  # as Python's own
                fields = stream.scope, stream.axis, *numbers[:2], shape.names, numbers[2:]
                self._hand_over(shape, new_record(fields))
            if outlet.room <= 0:
                outlet.rows_are_waiting(quick.weight)
            outlet.raise_deferred()
        return True

    def _commit(self, stream: Stream, record: Record, layout: Layout, as_of: int | None) -> None:
        outlet = self._outlet
        while True:
            before, mark = stream.state, self._mark
            late = bool(mark and mark.covers(stream.axis, record.step if as_of is None else as_of))
            repeated = stream.names_at(before, record.step).intersection(record.names)
            state, made = stream.decide(before, record, layout, late, as_of)
            rows = [row_of(*delivery) for delivery in made]
            high, in_step = stream.bounds(state)
            if stream.state is before and self._mark is mark:  # no handler has cut in
                stream.state, stream.top = state, state[0]
                stream.high, stream.in_step = high, in_step
                outlet.waiting.extend(rows)
                break
        if stream not in layout.quick:
            layout.quick[stream] = None
        elif in_step and layout.is_plain and not layout.quick[stream]:
            everyone = tuple((lane, None) for lane in stream.lanes)
            shape = layout.call_shape(stream, everyone, False, None)[0]
            pack = flat_packer(shape, dict(record.items()))
            layout.quick[stream] = Quick(shape, len(stream.lanes), pack)
        for delivery in made if outlet.direct else ():
            self._hand_over(*delivery)
        if made and late:
            outlet.late_row_is_waiting()
        elif made:
            outlet.room -= (weight := 1 / made[-1][0].rows_per_block)
            if outlet.room <= 0:
                outlet.rows_are_waiting(weight)
        if repeated:
            warn_of_a_repeat(stream, record.step, min(repeated), self._warnings)

    def _hand_over(self, shape: Shape, record: Record) -> None:
        for name, append in self._outlet.direct.items():
            if name in shape.takers:
                append(part_of(record, shape.takers[name]))

    def _values(self, stream: Stream, data: Any, step: int) -> dict[str, Value]:
        """The values that some child wants at this step."""
        due = [lane.taker for lane in (stream.lanes if self._ungated else stream.due(step))]
        stream.called, stream.shut_out = True, stream.shut_out or not due
        return values_for(due, stream, data, self._warnings) if due else {}

"""One child's gate for one stream, plain or reducing.

A lane holds only settings. Its state is a value that is never changed, and each call gives a new
one, so that a signal handler which cuts into a call sees the state before it or after it.
"""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from composable_logs.core import codec
from composable_logs.core.filters import matches
from composable_logs.core.gate import is_scoped
from composable_logs.core.media import Array
from composable_logs.core.record import NUMBERS, Record, Value
from composable_logs.pipeline.taker import Taker


class Lane:
    """Lets calls through by the rule of `core.gate.Gate`. Its state is the last written step."""

    reduces = False
    start: Any = None

    def __init__(self, taker: Taker, scope: str, gate: str | None) -> None:
        self.taker, self.scope = taker, scope
        interval = taker.options[gate] if gate else None
        self.interval: int = interval or 0
        #: Whether it follows tianshou's rule. An interval of 0 takes every call.
        self.ordered = is_scoped(gate) and self.interval > 0

    @property
    def takes_arrays(self) -> bool:
        taker = self.taker
        return bool(taker.backend.takes(self.scope, Array, taker.options["exclude_arrays"]))

    def opens(self, last: int | None, step: int) -> bool:
        if not self.ordered:
            return last is None or step == last or abs(step - last) >= self.interval
        distance = step - (-1 if last is None else last)
        return (abs(distance) if self.taker.takes_any_order else distance) >= self.interval

    def is_behind(self, state: Any, step: int) -> bool:
        """Whether a call is held back because its step is before the last written one."""
        last = self.last(state)
        return self.ordered and not self.taker.takes_any_order and last is not None and step < last

    def next_step(self, state: Any) -> float:
        """Going forward, the first step that it wants to see."""
        if state is None:
            return self.interval - 1 if self.ordered else -math.inf
        return int(state) + self.interval

    def last(self, state: Any) -> int | None:
        return state  # type: ignore[no-any-return]

    def dump(self, state: Any) -> dict[str, Any]:
        return {"last": state}

    def load(self, stored: Mapping[str, Any]) -> Any:
        return stored.get("last")


class Window(NamedTuple):
    """The state of a reducing lane."""

    #: The last written step; the step and time of the last call.
    last: int | None
    seen: int | None
    seen_at: float
    #: For each metric: its reducer, the value so far, and the count.
    cells: Mapping[str, tuple[str, Any, int]]
    #: The values of the calls at the step `last`, until it is written. More calls may join them.
    held: Record | None = None


_SHORTEST_HOLD_SECS = 0.5
# A NaN wins `min` and `max`, as in numpy.
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "mean": lambda total, value: total + value,
    "sum": lambda total, value: total + value,
    "min": lambda least, value: value if value < least or value != value else least,
    "max": lambda most, value: value if value > most or value != value else most,
}


class ReducingLane(Lane):
    """Folds every call into a window, and writes the window when the gate opens.

    Under tianshou's rule a step is written once, so it is held until all of its calls have come.
    """

    reduces = True
    start = Window(None, None, 0.0, {})

    def __init__(self, taker: Taker, scope: str, axis: str, gate: str) -> None:
        super().__init__(taker, scope, gate)
        rules = taker.options["reduce"]
        self._axis = axis
        self._rules: Mapping[str, str] = {"*": rules} if isinstance(rules, str) else rules
        self._reducers: dict[str, str] = {}

    def fold(self, window: Window, call: Record) -> tuple[Window, list[Record]]:
        """The window after a call, and the records to write."""
        step, written = call.step, list[Record]()
        if window.held and window.held.step != step:
            window, written = self.release(window)
        elif not self.ordered and window.seen == window.last != step:
            window, written = self.close(window)
        last, held, cells = window.last, window.held, dict(window.cells)
        for name, value in call.items():
            if type(value) not in NUMBERS:
                continue
            if cell := cells.get(name):
                cells[name] = cell[0], _FOLDS[cell[0]](cell[1], value), cell[2] + 1
            elif (reducer := self._reducer(name)) != "last":
                cells[name] = reducer, value, 1
        if self.ordered and self.opens(last, step):
            last, held = step, call
        elif self.ordered and step == last:
            # It belongs to this step and not to the next, even if the step has been written.
            values = dict(held.items()) if held else {}
            held = call.with_items(values | {k: v for k, v in call.items() if k not in values})
        elif self.opens(last, step):
            # `log()` may be called again at this step, so the metrics that this call lacks wait
            # until the step moves on. Otherwise they would be written twice at one step.
            due = [name for name in call.names if name in cells]
            written.append(call.with_items(dict(call.items()) | _results(cells, due)))
            last = step
        return Window(last, step, call.wall_time, cells, held), written

    def release(self, window: Window) -> tuple[Window, list[Record]]:
        """Write the step that is held, if there is one."""
        if (held := window.held) is None:
            return window, []
        record = held.with_items(dict(held.items()) | _results(dict(window.cells), [*window.cells]))
        return window._replace(cells={}, held=None), [record]

    def release_if_old(self, window: Window) -> tuple[Window, list[Record]]:
        """So that a record is on disk within `flush_secs`, however long the next call takes."""
        patience = max(self.taker.options["flush_secs"] / 2, _SHORTEST_HOLD_SECS)
        return self.release(window) if time.time() - window.seen_at > patience else (window, [])

    def close(self, window: Window) -> tuple[Window, list[Record]]:
        """Write what is still open."""
        window, written = self.release(window)
        if not window.cells or window.seen is None:
            return window, written
        moment = Record(self.scope, self._axis, window.seen, window.seen_at, (), ())
        record = moment.with_items(_results(dict(window.cells), list(window.cells)))
        return window._replace(last=window.seen, cells={}), [*written, record]

    def next_step(self, state: Window) -> float:
        return -math.inf

    def last(self, state: Window) -> int | None:
        return state.last

    def dump(self, state: Window) -> dict[str, Any]:
        cells = {name: list(cell) for name, cell in state.cells.items()}
        seen = {"seen": state.seen, "seen_at": state.seen_at}
        held = {"held": codec.to_json(state.held)} if state.held else {}
        return {"last": state.last, **seen, "window": cells, **held}

    def load(self, stored: Mapping[str, Any]) -> Window:
        cells = {name: tuple(cell) for name, cell in stored.get("window", {}).items()}
        seen = stored.get("seen"), stored.get("seen_at", 0.0)
        held = codec.from_json(stored["held"]) if "held" in stored else None
        return Window(stored.get("last"), *seen, cells, held)

    def _reducer(self, name: str) -> str:
        """The first rule that matches."""
        if name not in self._reducers:
            fitting = (how for glob, how in self._rules.items() if matches(glob, self.scope, name))
            self._reducers[name] = next(fitting, "last")
        return self._reducers[name]


#: One of `release`, `release_if_old` and `close`.
Writing: TypeAlias = Callable[[ReducingLane, Window], tuple[Window, list[Record]]]


def _results(cells: dict[str, tuple[str, Any, int]], names: list[str]) -> dict[str, Value]:
    """Takes the metrics out of the window."""
    taken = ((name, cells.pop(name)) for name in names)
    return {name: value / n if how == "mean" else value for name, (how, value, n) in taken}


def lane_for(taker: Taker, scope: str, axis: str, gate: str | None) -> Lane | None:
    """None if the child takes nothing from the scope."""
    if not taker.filter.may_pass(scope):
        return None
    if gate and taker.options["reduce"] != "last":
        return ReducingLane(taker, scope, axis, gate)
    return Lane(taker, scope, gate)

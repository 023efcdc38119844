"""One child's gate for one stream, plain or reducing.

A lane holds only settings. Its state is a value that is never changed, and each call gives a new
one, so that a signal handler which cuts into a call sees the state before it or after it.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from composable_logs.core.gate import is_scoped
from composable_logs.core.record import NUMBERS, Record, Value
from composable_logs.pipeline.filters import matches
from composable_logs.pipeline.taker import Taker


class Lane:
    """Lets calls through by the rule of `core.gate.Gate`. Its state is the last written step."""

    reduces = False
    start: Any = None

    def __init__(self, taker: Taker, scope: str, gate: str | None) -> None:
        self.taker, self.scope = taker, scope
        interval = taker.options[gate] if gate else None
        self.ordered = is_scoped(gate) and interval is not None
        self.interval: int = interval or 0

    def opens(self, last: int | None, step: int) -> bool:
        if self.ordered:
            return step - (-1 if last is None else last) >= self.interval
        return last is None or step == last or abs(step - last) >= self.interval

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
    #: The metrics that were reduced into the last written step.
    done: frozenset[str]


# A NaN wins `min` and `max`, as in numpy.
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "mean": lambda total, value: total + value,
    "sum": lambda total, value: total + value,
    "min": lambda least, value: value if value < least or value != value else least,
    "max": lambda most, value: value if value > most or value != value else most,
}


class ReducingLane(Lane):
    """Folds every call into a window, and writes the window when the gate opens."""

    reduces = True
    start = Window(None, None, 0.0, {}, frozenset())

    def __init__(self, taker: Taker, scope: str, axis: str, gate: str) -> None:
        super().__init__(taker, scope, gate)
        rules = taker.options["reduce"]
        self._axis = axis
        self._rules: Mapping[str, str] = {"*": rules} if isinstance(rules, str) else rules
        self._reducers: dict[str, str] = {}

    def fold(self, window: Window, call: Record) -> tuple[Window, list[Record]]:
        """The window after a call, and the records to write."""
        step, written = call.step, list[Record]()
        if not self.ordered and window.seen == window.last != step:
            window, written = self.close(window)
        last, done, cells = window.last, window.done, dict(window.cells)
        for name, value in call.items():
            if type(value) not in NUMBERS:
                continue
            if cell := cells.get(name):
                cells[name] = cell[0], _FOLDS[cell[0]](cell[1], value), cell[2] + 1
            elif (reducer := self._reducer(name)) != "last":
                cells[name] = reducer, value, 1
        if self.opens(last, step):
            # `log()` may be called again at this step, so the metrics that this call lacks wait
            # until the step moves on. Otherwise they would be written twice at one step.
            due = list(cells) if self.ordered else [name for name in call.names if name in cells]
            written.append(call.with_items(dict(call.items()) | _results(cells, due)))
            last, done = step, frozenset(due)
        elif step == last and (due := [n for n in call.names if n in cells and n not in done]):
            # Other metrics of the step just written belong to it, not to the next window.
            written.append(call.with_items(_results(cells, due)))
            done = done.union(due)
        return Window(last, step, call.wall_time, cells, done), written

    def close(self, window: Window) -> tuple[Window, list[Record]]:
        """Write what is still open."""
        if not window.cells or window.seen is None:
            return window, []
        moment = Record(self.scope, self._axis, window.seen, window.seen_at, (), ())
        record = moment.with_items(_results(dict(window.cells), list(window.cells)))
        return window._replace(last=window.seen, cells={}), [record]

    def next_step(self, state: Window) -> float:
        return -math.inf

    def last(self, state: Window) -> int | None:
        return state.last

    def dump(self, state: Window) -> dict[str, Any]:
        cells = {name: list(cell) for name, cell in state.cells.items()}
        seen = {"seen": state.seen, "seen_at": state.seen_at, "done": sorted(state.done)}
        return {"last": state.last, **seen, "window": cells}

    def load(self, stored: Mapping[str, Any]) -> Window:
        cells = {name: tuple(cell) for name, cell in stored.get("window", {}).items()}
        seen = stored.get("seen"), stored.get("seen_at", 0.0)
        return Window(stored.get("last"), *seen, cells, frozenset(stored.get("done", ())))

    def _reducer(self, name: str) -> str:
        """The first rule that matches."""
        if name not in self._reducers:
            fitting = (how for glob, how in self._rules.items() if matches(glob, self.scope, name))
            self._reducers[name] = next(fitting, "last")
        return self._reducers[name]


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

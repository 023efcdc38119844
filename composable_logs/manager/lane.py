"""One child's gate for one stream of calls, plain or reducing."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from composable_logs.core.gate import Gate
from composable_logs.core.record import NUMBERS, Record, Value
from composable_logs.manager.filters import matches

if TYPE_CHECKING:
    from composable_logs.manager.route import Route


class Lane(Gate):
    """Passes on the records that its gate lets through."""

    __slots__ = ("axis", "route", "scope")
    #: Whether it wants the calls that it does not write, too.
    reduces = False

    def __init__(self, route: "Route", scope: str, axis: str, setting: str | None) -> None:
        super().__init__(setting, route.options[setting] if setting else 0)
        self.route, self.scope, self.axis = route, scope, axis

    def offer(self, record: Record, plain: bool) -> None:
        """`plain` says that every value is a number."""
        # `opens`, `move` and `Route.put` are written out here: a call costs as much as all this.
        step = record[2]
        if self.high > step > self.low and (self.ordered or step != self.last):
            return
        route = self.route
        if route.filtered or not plain:
            if (chosen := route.select(record, plain)) is not None:
                self.move(step)
                route.put(chosen, plain)
            return
        self.last, self.high = step, step + self.interval
        if not self.ordered:
            self.low = step - self.interval
        route.pending.append(record)
        if len(route.pending) >= route.batch_size:
            route.flush()

    def close(self) -> None:
        """Write what is still open."""

    def state(self) -> dict[str, Any]:
        return {"last": self.last}

    def load(self, state: Mapping[str, Any]) -> None:
        self.move(state.get("last"))


# A NaN wins `min` and `max`, as in numpy.
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "mean": lambda total, value: total + value,
    "sum": lambda total, value: total + value,
    "min": lambda least, value: value if value < least or value != value else least,
    "max": lambda most, value: value if value > most or value != value else most,
}


class ReducingLane(Lane):
    """Folds every call into a window, and writes the window when the gate opens."""

    __slots__ = ("_done", "_reducers", "_rules", "_seen", "_seen_at", "_window")
    reduces = True
    #: The step and time of the last call.
    _seen: int | None
    _seen_at: float
    #: For each metric: its reducer, the value so far, and the count.
    _window: dict[str, list[Any]]
    #: The metrics that were reduced into the last written step.
    _done: set[str]

    def __init__(self, route: "Route", scope: str, axis: str, setting: str) -> None:
        super().__init__(route, scope, axis, setting)
        rules = route.options["reduce"]
        self._rules: Mapping[str, str] = {"*": rules} if isinstance(rules, str) else rules
        self._reducers: dict[str, str] = {}
        self.load({})

    def offer(self, record: Record, plain: bool) -> None:
        if (chosen := self.route.select(record, plain)) is None:
            return
        step, window = chosen.step, self._window
        if not self.ordered and self._seen == self.last != step:
            self.close()
        for name, value in chosen.items():
            if not plain and type(value) not in NUMBERS:
                continue
            if cell := window.get(name):
                cell[1] = _FOLDS[cell[0]](cell[1], value)
                cell[2] += 1
            elif (reducer := self._reducer(name)) != "last":
                window[name] = [reducer, value, 1]
        self._seen, self._seen_at = step, chosen.wall_time
        if self.ordered and step == self.last and not self.opens(step):
            # Other metrics of the step just written belong to it, not to the next window.
            if due := [name for name in chosen.names if name in window and name not in self._done]:
                self._done.update(due)
                self.route.put(chosen.with_items(self._results(due)), True)
        elif self.opens(step):
            values = dict(chosen.items())
            # `log()` may be called again at this step, so the metrics that this call lacks wait
            # until the step moves on. Otherwise they would be written twice at one step.
            due = list(window) if self.ordered else [name for name in values if name in window]
            values.update(self._results(due))
            self._done = set(due)
            self.move(step)
            self.route.put(chosen.with_items(values), plain)

    def close(self) -> None:
        if self._window and self._seen is not None:
            moment = Record(self.scope, self.axis, self._seen, self._seen_at, (), ())
            self.move(self._seen)
            self.route.put(moment.with_items(self._results(list(self._window))), True)

    def state(self) -> dict[str, Any]:
        window = {name: list(cell) for name, cell in self._window.items()}
        seen = {"seen": self._seen, "seen_at": self._seen_at, "done": sorted(self._done)}
        return {"last": self.last, **seen, "window": window}

    def load(self, state: Mapping[str, Any]) -> None:
        super().load(state)
        self._seen, self._seen_at = state.get("seen"), state.get("seen_at", 0.0)
        self._done = set(state.get("done", ()))
        self._window = {name: list(cell) for name, cell in state.get("window", {}).items()}

    def _results(self, names: list[str]) -> dict[str, Value]:
        cells = ((name, self._window.pop(name)) for name in names)
        return {name: value / n if how == "mean" else value for name, (how, value, n) in cells}

    def _reducer(self, name: str) -> str:
        """The first rule that matches."""
        if name not in self._reducers:
            fitting = (how for glob, how in self._rules.items() if matches(glob, self.scope, name))
            self._reducers[name] = next(fitting, "last")
        return self._reducers[name]

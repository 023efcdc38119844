"""Bringing every store to a mark: cutting it back, or filling it from its siblings.

Each step can be cut short by a kill and done again. The marks are written first, so no later
attempt can choose one whose records are already set aside.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from composable_logs.core.errors import warn
from composable_logs.core.gate import stream_key
from composable_logs.core.mark import Mark, Position, Saved
from composable_logs.core.store import Store
from composable_logs.manager.donors import Donor, fill
from composable_logs.manager.route import Route


class Rewind:
    def __init__(
        self, history: list[Saved], stores: Mapping[Route, Store], dropped: Mapping[str, Store]
    ) -> None:
        self._history = history
        self._stores = stores
        self._dropped = dropped

    def run(self) -> None:
        if not self._history:
            self._write_marks()
            for route, store in self._stores.items():
                self._try(route, partial(store.truncate, {}))
            return
        mark = self._history[-1].mark
        held: dict[Route, Position] = {}
        for route in self._stores:
            self._try(route, partial(self._measure, route, held))
        whole = [route for route in held if _holds(held[route], mark, route.name)]
        donors = [Donor(route.name, self._stores[route], route) for route in whole]
        donors += [
            Donor(n, store, None) for n, store in self._dropped.items() if n in mark.positions
        ]
        repairs = {
            route: self._repair(route, held[route], donors) for route in held if route not in whole
        }
        self._write_marks()
        for route in whole:
            self._try(route, partial(self._stores[route].truncate, mark.positions[route.name]))
        for route, repair in repairs.items():
            self._try(route, partial(self._mend, route, repair))
        if repairs:
            self._write_marks()

    def _measure(self, route: Route, held: dict[Route, Position]) -> None:
        held[route] = self._stores[route].position()

    def _repair(self, route: Route, held: Position, donors: list[Donor]) -> Callable[[], None]:
        """Decide how a store gets to the mark, and strike it from the marks that it is short of."""
        name, marks = route.name, [saved.mark for saved in self._history]
        if name in marks[-1].positions:
            repair = partial(self._patch, route, marks[-1].positions[name], donors)
            repair = partial(repair, marks[-1].gates.get(name, {}))
            base = next((m for m in reversed(marks) if _holds(held, m, name)), None)
        else:
            usable = (m for m in reversed(marks) if _holds(held, m, name))
            shared = (m for m in usable if not donors or any(d.name in m.positions for d in donors))
            base = next(shared, None)
            donors = [donor for donor in donors if base is None or donor.name in base.positions]
            repair = partial(self._catch_up if donors else self._sift, route, base, donors)
        for mark in reversed(marks):
            if mark is base:
                break
            mark.positions.pop(name, None)
        return repair

    def _mend(self, route: Route, repair: Callable[[], None]) -> None:
        store, mark = self._stores[route], self._history[-1].mark
        repair()
        route.flush()
        store.sync()
        if route.health.working:
            mark.positions[route.name], mark.gates[route.name] = store.position(), route.state()
        else:
            route.health.retire()

    def _catch_up(self, route: Route, base: Mark | None, donors: list[Donor]) -> None:
        """For a store that was added, or away: back to its own last mark, then copy the rest."""
        self._stores[route].truncate(base.positions[route.name] if base else {})
        route.load(base.gates.get(route.name, {}) if base else {})
        fill(route, donors, base, self._history[-1].mark)

    def _patch(
        self, route: Route, position: Position, donors: list[Donor], gates: Mapping[str, Any]
    ) -> None:
        """For a store that lacks its end: keep what it has, and copy the steps after that."""
        store = self._stores[route]
        warn(
            f"the files of {route.name!r} lack records from before the checkpoint. The steps after "
            + ("their last are copied from the other backends" if donors else "their last are lost")
        )
        store.truncate(position)
        last = {(r.scope, r.axis, name): r.step for r in store.read() for name in r.names}
        route.load(gates_from_records(store))
        fill(
            route,
            donors,
            None,
            self._history[-1].mark,
            lambda r, name: r.step > last.get((r.scope, r.axis, name), -math.inf),
        )
        route.load(gates)

    def _sift(self, route: Route, base: Mark | None, _: list[Donor]) -> None:
        """For a checkpoint that no store has marked: go by each record's step and time."""
        store, mark = self._stores[route], self._history[-1].mark
        position = base.positions[route.name] if base else {}
        tail = list(store.read(position))
        kept = [r for r in tail if mark.covers(r) or r.wall_time <= mark.wall_time]
        store.truncate(position if len(kept) < len(tail) else store.position())
        if 0 < len(kept) < len(tail):
            store.append(kept)
        route.load(gates_from_records(store))

    def _write_marks(self) -> None:
        for route, store in self._stores.items():
            self._try(route, partial(store.mark_log(route.name).replace, self._history))

    def _try(self, route: Route, action: Callable[[], None]) -> None:
        if not route.health.retired and not route.attempt(action):
            route.health.retire()


def gates_from_records(store: Store) -> dict[str, Any]:
    return {stream_key(*stream): {"last": step} for stream, step in store.last_steps().items()}


def _holds(held: Position, mark: Mark, name: str) -> bool:
    position = mark.positions.get(name)
    return position is not None and all(held.get(key, 0) >= n for key, n in position.items())

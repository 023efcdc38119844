"""Filling a store from its siblings, each metric from the one that has it best."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from composable_logs.core.gate import Gate
from composable_logs.core.mark import Mark
from composable_logs.core.record import NUMBERS, Record, usual_gate
from composable_logs.core.store import Store
from composable_logs.manager.fanout import is_plain
from composable_logs.manager.route import Route


@dataclass
class Donor:
    """A store that is whole up to the mark. One that was dropped has no route."""

    name: str
    store: Store
    route: Route | None

    def interval(self, scope: str, axis: str) -> float:
        setting = usual_gate(scope, axis)
        return self.route.options[setting] if self.route and setting else 0

    def rank(self, scope: str, axis: str) -> tuple[Any, ...]:
        """The donor with the lowest rank has the most of a stream, and the most exactly."""
        route = self.route
        shut = route is not None and not route.filter.may_pass(scope)
        reduced = route is not None and route.reduces
        return shut, reduced, route is None, self.interval(scope, axis), -self.store.exactness

    def has(self, scope: str, name: str, kind: type) -> bool:
        held = kind in NUMBERS or bool(self.store.takes(scope, kind, False))
        return held and (self.route is None or self.route.passes(scope, name))


def fill(
    route: Route,
    donors: Sequence[Donor],
    since: Mark | None,
    until: Mark,
    lacks: Callable[[Record, str], bool] = lambda *_: True,
) -> None:
    """Send the values between two marks that a store `lacks` through its own gates."""

    @cache
    def ranked(scope: str, axis: str) -> list[Donor]:
        return sorted(donors, key=lambda donor: donor.rank(scope, axis))

    @cache
    def best(scope: str, axis: str, name: str, kind: Any) -> Donor | None:
        return next((donor for donor in ranked(scope, axis) if donor.has(scope, name, kind)), None)

    for donor in donors:
        # The child's own gates follow the first donor of each stream. Others get gates for now.
        extra_gates: dict[tuple[str, str], Gate] = {}
        start = since.positions[donor.name] if since else None
        for record in donor.store.read(start, until.positions[donor.name]):
            stream, gate = record[:2], usual_gate(*record[:2])
            items = {
                name: value
                for name, value in record.items()
                if best(*stream, name, cast(Hashable, type(value))) is donor and lacks(record, name)
            }
            if not items or (lane := route.lane(*stream, gate)) is None:
                continue
            record, given = record.with_items(items), donor.interval(*stream)
            # It has been through a gate as wide already, or was written with none.
            as_it_is = lane.interval <= max(given, 1)
            first = ranked(*stream)[0] is donor
            if lane.reduces and (given > 1 or not first):
                route.health.warn_once(
                    f"{route.name!r} is filled from {donor.name!r}, which has not got every step "
                    "of it, so its reducer covers only the stored steps of that stretch"
                )
            if first:
                if as_it_is and not lane.reduces:
                    lane.high = -math.inf
                lane.offer(record, is_plain(record))
            elif chosen := route.select(record, is_plain(record)):
                extra = extra_gates.setdefault(stream, Gate(gate, lane.interval))
                if as_it_is or extra.opens(record.step):
                    extra.move(record.step)
                    route.put(chosen, is_plain(chosen))

"""The calls that share a scope, an axis and a gate, and the children that take them."""

import math
from collections.abc import Mapping
from typing import Any

from composable_logs.core.gate import stream_key
from composable_logs.core.record import Record
from composable_logs.manager.lane import Lane


class Stream:
    __slots__ = (
        "axis",
        "called",
        "careful_until",
        "high",
        "key",
        "lanes",
        "last",
        "more_names",
        "names",
        "reduced",
        "repeats",
        "scope",
        "setting",
        "shut_out",
        "top",
    )

    def __init__(self, scope: str, axis: str, setting: str | None) -> None:
        self.scope, self.axis, self.setting = scope, axis, setting
        self.key = stream_key(scope, axis, setting)
        self.lanes: list[Lane] = []
        self.reduced = False
        #: No child takes a step between `top`, the highest so far, and `high`.
        self.top: float = -math.inf
        self.high: float = -math.inf
        #: Steps up to here need more than the quick way: see `Fanout._take_carefully`.
        self.careful_until: float = math.inf
        #: The last step, and the names logged at it.
        self.last: int | None = None
        self.names: tuple[str, ...] = ()
        self.more_names: set[str] = set()
        #: From a restore until the step moves on: the names that must not be logged again.
        self.repeats: frozenset[str] = frozenset()
        #: Whether there was a call, and whether one found every gate shut.
        self.called = self.shut_out = False

    def add(self, lane: Lane | None) -> None:
        if lane is not None:
            self.lanes.append(lane)
            self.reduced = self.reduced or lane.reduces

    def deliver(self, record: Record, plain: bool) -> None:
        step = record[2]
        if step == self.last:
            self.more_names.update(record[4])
        else:
            self.last, self.names = step, record[4]
            if self.more_names:
                self.more_names = set()
            if step > self.top:
                self.top = step
        high = None
        for lane in self.lanes:
            lane.offer(record, plain)
            if high is None or lane.high < high:
                high = lane.high
        if high is not None and not self.reduced:
            self.high = high

    def aim(self) -> None:
        """Work `high` out again, after the gates have been set by other means."""
        highs = (-math.inf if lane.reduces else lane.high for lane in self.lanes)
        self.high = min(highs, default=math.inf)

    def state(self) -> dict[str, Any]:
        return {
            "top": self.top,
            "last": self.last,
            "names": sorted({*self.names, *self.more_names}),
        }

    def load(self, state: Mapping[str, Any]) -> None:
        self.top, self.last = state.get("top", -math.inf), state.get("last")
        self.names, self.more_names = tuple(state.get("names", ())), set()

    def expect_repeats(self) -> None:
        self.repeats = frozenset({*self.names, *self.more_names})

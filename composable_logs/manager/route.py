"""The way to one child: what it takes, what waits for it, and what happens when it fails."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from composable_logs.core.gate import split_stream_key, stream_key
from composable_logs.core.record import NUMBERS, Record, series_name
from composable_logs.manager.children import Child
from composable_logs.manager.health import Health
from composable_logs.manager.lane import Lane, ReducingLane

# Text and media can be large, so few of them wait.
_MOST_WAITING_WITH_MEDIA = 8


class Route:
    def __init__(self, child: Child, health: Health) -> None:
        self.name = child.name
        self.backend = child.backend
        self.options = child.options
        self.filter = child.filter
        self.filtered = bool(child.filter)
        self.reduces = child.options["reduce"] != "last"
        self.batch_size: float = child.backend.batch_size if self.options["flush_secs"] else 1
        self.lanes: dict[str, Lane] = {}
        self.pending: list[Record] = []
        self.flushed_at = time.monotonic()
        self.health = health.watch(self.name, self.backend.keeps_records, self.options["on_error"])
        self._in_flight: list[Record] = []
        self._passing: dict[tuple[str, str], bool] = {}

    def lane(self, scope: str, axis: str, setting: str | None) -> Lane | None:
        """The gate for a stream; None if this child takes nothing from its scope."""
        key = stream_key(scope, axis, setting)
        if key not in self.lanes and self.filter.may_pass(scope):
            if self.reduces and setting:
                self.lanes[key] = ReducingLane(self, scope, axis, setting)
            else:
                self.lanes[key] = Lane(self, scope, axis, setting)
            self.backend._gates[key] = self.lanes[key]  # for its `last_log_*_step`
        return self.lanes.get(key)

    def lanes_used(self) -> bool:
        return any(lane.last is not None for lane in self.lanes.values())

    def state(self) -> dict[str, Any]:
        return {key: lane.state() for key, lane in self.lanes.items()}

    def load(self, state: Mapping[str, Any]) -> None:
        for key in state:
            self.lane(*split_stream_key(key))
        for key, lane in self.lanes.items():
            lane.load(state.get(key, {}))

    # What it takes

    def passes(self, scope: str, name: str) -> bool:
        if not self.filtered:
            return True
        if (scope, name) not in self._passing:
            self._passing[scope, name] = self.filter.passes(scope, name)
        return self._passing[scope, name]

    def takes(self, scope: str, name: str, kind: type) -> bool:
        """Whether a value gets through. Warns, once, of one that the backend cannot hold."""
        if not self.passes(scope, name):
            return False
        held = kind in NUMBERS or self.backend.takes(scope, kind, self.options["exclude_arrays"])
        if held is False:
            what = "text" if kind is str else f"{kind.__name__.lower()}s"
            self.health.left_out(series_name(scope, name), f"cannot hold {what}")
        return bool(held)

    def select(self, record: Record, plain: bool) -> Record | None:
        """The part of a record that this child takes."""
        if plain and not self.filtered:
            return record
        items = {k: v for k, v in record.items() if self.takes(record.scope, k, type(v))}
        return record.with_items(items) if items else None

    # Handing over

    def put(self, record: Record, plain: bool) -> None:
        self.pending.append(record)
        few = self.batch_size if plain or math.isinf(self.batch_size) else _MOST_WAITING_WITH_MEDIA
        if len(self.pending) >= min(self.batch_size, few):
            self.flush()

    def flush(self) -> None:
        # A batch stays in flight if Ctrl-C or a signal handler cuts its append short.
        while self._in_flight or self.pending:
            if not self._in_flight:
                self._in_flight, self.pending = self.pending, []
            batch = self._in_flight
            if self.batch_size == 1:  # its one call never returned, so it is not owed
                self._in_flight = []
            if self.health.resting():
                self.health.lose(batch)
            elif self.attempt(self.backend.append, batch, at_stake=batch):
                self.health.working = True
            self._in_flight = []
        self.flushed_at = time.monotonic()

    def attempt(
        self, action: Callable[..., object], *arguments: Any, at_stake: Sequence[Record] = ()
    ) -> bool:
        """Call the backend under its error policy. Returns whether that worked."""
        began = time.monotonic()
        try:
            action(*arguments)
        except Exception as error:
            self.health.fail(error, at_stake, time.monotonic() - began)
            return False
        return True

    def discard(self) -> None:
        self.pending, self._in_flight = [], []

    @contextmanager
    def diverted(self) -> Iterator[list[Record]]:
        """Collect what would be handed over, and hand over none of it."""
        batch_size, self.batch_size = self.batch_size, math.inf
        self.discard()
        try:
            yield self.pending
        finally:
            self.batch_size, self.pending = batch_size, []

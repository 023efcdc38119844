"""Keeping `run.json` up to date during an attempt."""

import math
import time
from collections.abc import Callable
from typing import Any

from composable_logs.core.backend import Status
from composable_logs.core.errors import warn
from composable_logs.core.options import INTERVALS
from composable_logs.core.store import EXACT, Store
from composable_logs.manager.fanout import Fanout
from composable_logs.manager.route import Route
from composable_logs.run.run import Run


class Notes:
    def __init__(self, run: Run, fanout: Fanout, has_begun: Callable[[], bool]) -> None:
        """`has_begun` says whether the attempt has taken over from the one before it."""
        #: The kind of each child, and where it writes.
        self.places: dict[str, dict[str, Any]] = {}
        self.written_at = -math.inf
        self._run = run
        self._fanout = fanout
        self._has_begun = has_begun
        self._written: str | None = None
        run.attempt["gaps"] = fanout.health.gaps

    def write(self, *, anyway: bool = False) -> None:
        """If anything has changed. Training does not stop for want of this file."""
        self.update()
        state = repr((self._run.manifest.progress, self._run.attempt))
        if anyway or state != self._written:
            try:
                self._run.save()
            except OSError as error:
                self._fanout.health.warn_once("run.json", f"run.json is not up to date: {error}")
            self._written, self.written_at = state, time.monotonic()

    def update(self) -> None:
        if not self._has_begun():
            return
        run = self._run.manifest
        logged = (stream for stream in self._fanout.streams.values() if stream.last is not None)
        by_top = sorted(logged, key=lambda stream: (stream.top, stream.key))
        run.progress = {f"{stream.scope}/{stream.axis}": int(stream.top) for stream in by_top}
        # Readers go by the current children: any other has stopped short.
        run.children = {name: {**child, "current": False} for name, child in run.children.items()}
        for route in self._fanout.routes:
            flags = {"current": True, "thinned": _is_thinned(route, self._fanout.routes)}
            run.children[route.name] = self.places[route.name] | flags
        self._run.attempt["children"] = list(self.places)

    def end(self, status: Status) -> None:
        self.update()
        try:
            self._run.end(status)
        except OSError as error:
            warn(f"the status of {self._run.dir} could not be written: {error}")


def _is_thinned(route: Route, routes: list[Route]) -> bool:
    """Whether a child is given less than another store that keeps numbers exactly."""
    exact = (r for r in routes if isinstance(r.backend, Store) and r.backend.exactness >= EXACT)
    sparser = any(route.options[key] > other.options[key] for other in exact for key in INTERVALS)
    return route.filtered or route.reduces or sparser

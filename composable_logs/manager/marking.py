"""Making a mark, and storing it in the children."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from composable_logs.core.mark import Mark
from composable_logs.core.options import INTERVALS
from composable_logs.core.store import Store
from composable_logs.loggers.foreign import ScopedChild
from composable_logs.manager.fanout import Fanout
from composable_logs.manager.route import Route

#: A count that no store ever reaches. In a position it says that the last records are missing.
_SHORT = {"(short)": 1}


class Marker:
    def __init__(self, fanout: Fanout, run_dir: Path | None) -> None:
        self._fanout = fanout
        self._run_dir = run_dir
        #: The children whose last mark could not be written.
        self._unmarked: set[Route] = set()

    def store(self, mark: Mark, synced: Sequence[Route], stores: Mapping[Route, Store]) -> None:
        """Complete a mark with the state of the logs, and write it into the synced children."""
        if mark.path is not None and self._run_dir is not None:
            full, run_dir = Path(os.path.realpath(mark.path)), self._run_dir.resolve()
            if full.is_relative_to(run_dir):
                mark.path_in_run = str(full.relative_to(run_dir))
        writers: dict[Route, Callable[[], None]] = {}
        for route in sorted(synced, key=lambda route: route not in stores):
            backend = route.backend
            if isinstance(backend, ScopedChild):
                writers[route] = partial(backend.store_mark, mark)
            elif route in stores and not _better_refilled(route, stores):  # noqa: SIM102
                if route.attempt(_note_position, mark, route, stores[route]):
                    writers[route] = partial(stores[route].mark_log(route.name).add, mark)
        sound = (r for r in writers if r not in self._unmarked and not _is_short(r))
        mark.voters = [route.name for route in sound]
        mark.gates = {route.name: route.state() for route in self._fanout.routes}
        mark.streams = {k: s.state() for k, s in self._fanout.streams.items() if s.last is not None}
        self._unmarked = {route for route, write in writers.items() if not route.attempt(write)}


def _note_position(mark: Mark, route: Route, store: Store) -> None:
    mark.positions[route.name] = store.position() | (_SHORT if _is_short(route) else {})


def _is_short(route: Route) -> bool:
    return not route.health.working and not route.health.whole


def _better_refilled(route: Route, stores: Mapping[Route, Store]) -> bool:
    """Whether a store with a gap is left out of a mark, so that a resume fills it from a sibling.

    That sets aside what it stored after the gap, so the sibling must have all of that as well.
    """

    def has_as_much(other: Route) -> bool:
        ours, theirs = route.options, other.options
        return (
            other.health.whole
            and not (other.filtered or other.reduces or route.reduces)
            and all(theirs[key] <= ours[key] for key in (*INTERVALS, "exclude_arrays"))
            and stores[other].exactness >= stores[route].exactness
            and stores[other].holds >= stores[route].holds
        )

    return not route.health.whole and any(map(has_as_much, stores))

"""Saving marks into the children, and restoring from them."""

import math
import os
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from composable_logs.core.backend import Status
from composable_logs.core.mark import NO_STATE, Counters, Mark, Saved
from composable_logs.core.options import INTERVALS
from composable_logs.core.record import Record
from composable_logs.core.store import Store
from composable_logs.loggers.foreign import ScopedChild
from composable_logs.loggers.kinds import stores_of
from composable_logs.manager.choice import Votes, choose
from composable_logs.manager.fanout import Fanout, is_plain
from composable_logs.manager.resume import FinishedJob, PendingRewind, gates_from_counters
from composable_logs.manager.rewind import gates_from_records
from composable_logs.manager.route import Route
from composable_logs.manager.stream import Stream
from composable_logs.run.ranks import ranks_in
from composable_logs.run.run import Run
from composable_logs.run.settings import RunSettings


class Checkpoints:
    """All methods are called with the fan-out's lock held."""

    def __init__(
        self, fanout: Fanout, run: Run | None, settings: RunSettings, rewound: Callable[[], None]
    ) -> None:
        #: The mark that was last saved or restored.
        self.mark: Mark | None = None
        self.pending: PendingRewind | None = None
        self.finished_job: FinishedJob | None = None
        self._fanout = fanout
        self._run = run
        self._settings = settings
        self._rewound = rewound
        self._serial: int | None = None
        self._restored = self._saved = False
        #: The children whose last mark could not be written.
        self._unmarked: set[Route] = set()
        fanout.keeper = self

    @property
    def stores(self) -> dict[Route, Store]:
        return {r: r.backend for r in self._fanout.routes if isinstance(r.backend, Store)}

    # Restoring

    def restore(self, *, again: bool = False) -> None:
        """Choose by `restore_from`. Asking twice changes nothing, unless a save came between."""
        if self._run is None or (self._restored and not self._saved and not again):
            return
        votes, run, settings = self._votes(), self._run, self._settings
        if run.rank and not self._saved:
            restored = run.attempt["restored"]
            chosen = restored and (votes.stored_at(Mark(**restored).counters) or Mark(**restored))
            if chosen and chosen.path is None:
                chosen.path, chosen.path_in_run = restored["path"], restored["path_in_run"]
        elif self._saved:
            chosen = choose(votes, settings.restore_from)
        else:
            chosen = choose(
                votes, settings.restore_from, settings.resume_epoch, self._other_ranks()
            )
        self._go_to(chosen, votes)

    def resume_at(self, counters: Counters, step: int | None) -> None:
        votes = self._votes()
        unmarked = None if counters == NO_STATE else replace(Mark.of_counters(counters), step=step)
        self._go_to(votes.stored_at(counters) or unmarked, votes)

    def _go_to(self, chosen: Mark | None, votes: Votes) -> None:
        self._fanout.flush()
        resumed = self._run is not None and self._run.previous is not None
        history = votes.history_of(chosen) if chosen else []
        self.mark = chosen = history[-1].mark if history else None
        self._restored, self._saved = True, False
        if chosen and not chosen.positions:
            for route in self._fanout.routes:
                if route.name in votes.counters_only:
                    store = self.stores.get(route)
                    gates = gates_from_records(store) if store else gates_from_counters(chosen)
                    chosen.gates[route.name] = gates
                    route.load(gates)
        if resumed or votes.stored():
            self.pending = PendingRewind(self._fanout, history, self.stores, self._dropped())
        self._fanout.slow_down()

    def _votes(self) -> Votes:
        votes, resumed = Votes(), self._run is not None and self._run.previous is not None

        def ask(route: Route) -> None:
            backend, counters = route.backend, NO_STATE
            if not isinstance(backend, Store):
                counters = backend.restore_data()
            elif history := backend.mark_log(route.name).read():
                votes.histories[route.name] = history
            elif not resumed and not route.lanes_used():
                counters = backend.unmarked_counters()
            if counters != NO_STATE:
                votes.histories[route.name] = [Saved(Mark.of_counters(counters))]
                votes.counters_only.add(route.name)

        for route in self._fanout.routes:
            route.attempt(ask, route)
        self._fanout.raise_deferred()
        for name, store in self._dropped().items():
            votes.histories[name] = store.mark_log(name).read()
            votes.dropped.add(name)
        self._serial = max([self._serial or 0, *(mark.serial for mark in votes.stored())])
        return votes

    def _dropped(self) -> dict[str, Store]:
        if self._run is None:
            return {}
        present = {route.name for route in self._fanout.routes}
        known = stores_of(self._run.manifest, self._run.dir, self._run.rank)
        return {name: store for name, store in known if name not in present}

    def _other_ranks(self) -> list[set[Counters]]:
        """The checkpoints of each other rank that has any."""
        assert self._run is not None
        run, found = self._run, []
        for rank in ranks_in(run.dir) if self._settings.ranks == "all" else ():
            logs = (store.mark_log(name) for name, store in stores_of(run.manifest, run.dir, rank))
            found.append({saved.mark.counters for log in logs for saved in log.read()})
        return [held for held in found if held]

    def _settle(self) -> None:
        """Carry out the rewind, now that the attempt has something to write."""
        if self.pending is None:
            return
        job, self.finished_job = self.finished_job, None
        if job and job.repeated:
            job.set_gates(self._fanout)
        else:
            self.pending.carry_out()
        self.pending = None
        self._fanout.slow_down()
        self._rewound()

    # Records that need more than delivering

    def careful_until(self, stream: Stream) -> float:
        if self.pending is not None:
            return math.inf
        limits = self.mark.counter(stream.axis) if self.mark else None, stream.repeats[0]
        return max((limit for limit in limits if limit is not None), default=-math.inf)

    def admit(self, stream: Stream, record: Record) -> None:
        repeated_step, repeated_names = stream.repeats
        if record.step == repeated_step:
            record = record.with_items({k: v for k, v in record.items() if k not in repeated_names})
        if not record.names or (
            self.finished_job and self.finished_job.has(stream.key, record.step)
        ):
            return
        self._settle()
        late = self.mark if self.mark and self.mark.covers(record) else None
        for route, store in self.stores.items() if late else ():
            if route.health.working:
                route.attempt(store.mark_log(route.name).add_late, late, record, stream.setting)
        stream.deliver(record, is_plain(record))
        if late:  # the trainer takes it as part of the checkpoint, and will not log it again
            self._fanout.flush()

    # Saving

    def is_old(self, counters: Counters) -> bool:
        """Whether a finished job is only saving a checkpoint that it has marked before."""
        return bool(self.finished_job and self.mark and counters <= self.mark.counters)

    def make_durable(self) -> list[Route]:
        """Returns the routes for which that worked."""
        self._settle()
        self._fanout.flush()
        live = [route for route in self._fanout.routes if not route.health.resting()]
        synced = [route for route in live if route.attempt(route.backend.sync)]
        self._fanout.raise_deferred()
        return synced

    def save(self, counters: Counters, step: int | None, path: str | None) -> None:
        routes, stores = self.make_durable(), self.stores
        if self._serial is None:
            self._serial = 0
            for route, store in stores.items():  # one with its own directory may have marks
                route.attempt(self._count_marks, store)
        self._serial += 1
        mark = Mark(uuid.uuid4().hex[:12], *counters, step, self._serial, time.time(), path)
        if path is not None and self._run is not None:
            full, run_dir = Path(os.path.realpath(path)), self._run.dir.resolve()
            if full.is_relative_to(run_dir):
                mark.path_in_run = str(full.relative_to(run_dir))
        writers: dict[Route, Callable[[], None]] = {}
        routes = [route for route in routes if not _better_refilled(route, stores)]
        for route in sorted(routes, key=lambda route: route not in stores):
            backend = route.backend
            if isinstance(backend, ScopedChild):
                writers[route] = partial(backend.store_mark, mark)
            elif isinstance(backend, Store) and route.attempt(_note_position, mark, route, backend):
                writers[route] = partial(backend.mark_log(route.name).add, mark)
        mark.voters = [route.name for route in writers if route not in self._unmarked]
        mark.gates = {route.name: route.state() for route in self._fanout.routes}
        mark.streams = {k: s.state() for k, s in self._fanout.streams.items() if s.last is not None}
        self._unmarked = {route for route, write in writers.items() if not route.attempt(write)}
        self.mark, self._saved = mark, True
        self._fanout.slow_down()

    def _count_marks(self, store: Store) -> None:
        self._serial = max([self._serial or 0, *(s.mark.serial for s in store.mark_log().read())])

    # Ending

    def close(self, status: Status) -> None:
        """An attempt that logged nothing changes nothing, unless it has the run's end to write."""
        if self.pending is not None:
            previous: dict[str, Any] = (self._run and self._run.previous) or {}
            tail = "abandoned"
            if status == "finished" and previous.get("status") != "finished":
                tail = self.pending.tail()
            if tail != "short":
                for route in self._fanout.routes:
                    route.discard()
                for store in self.stores.values():
                    store.may_write = tail == "whole"
                return
            self._settle()
        self._fanout.close_windows()


def _better_refilled(route: Route, stores: Mapping[Route, Store]) -> bool:
    """Whether a store with a gap is left out of a mark, so that a resume fills it from a sibling.

    That sets aside what it stored after the gap, so the sibling must have all of that as well.
    """

    def has_as_much(other: Route) -> bool:
        as_dense = all(other.options[key] <= route.options[key] for key in INTERVALS)
        as_exact = stores[other].exactness >= stores[route].exactness
        return as_dense and as_exact and not (other.filtered or other.reduces)

    if route not in stores or route.health.whole:
        return False
    whole = [other for other in stores if other.health.whole]
    return any(map(has_as_much, whole)) if route.health.working else bool(whole)


def _note_position(mark: Mark, route: Route, store: Store) -> None:
    mark.positions[route.name] = store.position()

"""Saving marks into the children, and restoring from them."""

import math
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from composable_logs.core.backend import Status
from composable_logs.core.errors import warn
from composable_logs.core.mark import NO_STATE, Counters, Mark, Saved, as_path
from composable_logs.core.record import Record
from composable_logs.core.store import Store
from composable_logs.loggers.kinds import stores_of
from composable_logs.manager.choice import Votes, choose
from composable_logs.manager.fanout import Fanout, is_plain
from composable_logs.manager.marking import Marker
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
        self.restored = self._saved = False
        #: Whether the caller has looked at the restore state.
        self.consulted = False
        self._marker = Marker(fanout, run.dir if run else None)
        fanout.keeper = self

    @property
    def stores(self) -> dict[Route, Store]:
        return {r: r.backend for r in self._fanout.routes if isinstance(r.backend, Store)}

    # Restoring

    def restore(self, *, again: bool = False) -> None:
        """Choose by `restore_from`. If the caller has asked before, go back to the same mark."""
        if self._run is None:
            return
        if self.restored and not self._saved and not again:
            if self.consulted and self.mark and self.pending is None:
                self._go_to(self.mark, self._votes())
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
        votes, self.consulted = self._votes(), True
        unmarked = None if counters == NO_STATE else replace(Mark.of_counters(counters), step=step)
        self._go_to(votes.stored_at(counters) or unmarked, votes)

    def _go_to(self, chosen: Mark | None, votes: Votes) -> None:
        self._fanout.flush()
        history = votes.history_of(chosen) if chosen else []
        self.mark = chosen = history[-1].mark if history else None
        self.restored, self._saved = True, False
        if chosen and not chosen.positions:
            for route in self._fanout.routes:
                if route.name in votes.counters_only:
                    store = self.stores.get(route)
                    gates = gates_from_records(store) if store else gates_from_counters(chosen)
                    chosen.gates[route.name] = gates
                    route.load(gates)
        if self._previous or votes.stored():
            self.pending = PendingRewind(self._fanout, history, self.stores, self._dropped())
        self._fanout.slow_down()

    def _votes(self) -> Votes:
        votes = Votes()

        def ask(route: Route) -> None:
            backend, counters = route.backend, NO_STATE
            if not isinstance(backend, Store):
                counters = backend.restore_data()
            elif history := backend.mark_log(route.name).read():
                votes.histories[route.name] = history
            elif not self._previous and not route.lanes_used():
                counters = backend.unmarked_counters() or NO_STATE
            if counters != NO_STATE:
                path = as_path(getattr(getattr(backend, "inner", None), "checkpoint_path", None))
                votes.histories[route.name] = [
                    Saved(replace(Mark.of_counters(counters), path=path))
                ]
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
            self._warn_of_surprises()
            self.pending.carry_out()
        self.pending = None
        self._fanout.slow_down()
        self._rewound()

    def _warn_of_surprises(self) -> None:
        if self.mark is None and self._previous.get("status") == "finished":
            warn(
                "the run had finished, and this attempt does not go on from a checkpoint. It "
                "starts again, and the old records move to rewound/. For a new run, turn resume off"
            )
        elif self.mark and not self.consulted:
            warn(
                f"the run is resumed at epoch {self.mark.epoch}, and restore_data() was not "
                "called. A loop that starts from zero will mix its records with the earlier ones"
            )

    # Records that need more than delivering

    def careful_until(self, stream: Stream) -> float:
        if self.pending is not None or stream.repeats:
            return math.inf
        counter = self.mark.counter(stream.axis) if self.mark else None
        return -math.inf if counter is None else counter

    def admit(self, stream: Stream, record: Record) -> None:
        if stream.repeats and record.step == stream.last:
            record = record.with_items({k: v for k, v in record.items() if k not in stream.repeats})
        job = self.finished_job
        if not record.names or (job and job.has(stream.key, record.step)):
            return
        self._settle()
        if record.step != stream.last:
            stream.repeats = frozenset()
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
        self._marker.store(mark, routes, stores)
        self.mark, self._saved = mark, True
        self._fanout.slow_down()

    def _count_marks(self, store: Store) -> None:
        self._serial = max([self._serial or 0, *(s.mark.serial for s in store.mark_log().read())])

    # Ending

    def close(self, status: Status) -> Status:
        """An attempt that logged nothing changes nothing, unless it has the run's end to write.

        Returns the run's status, which such an attempt cannot make `finished` by looking at it.
        """
        if self.pending is not None:
            before = self._previous.get("status")
            tail = "abandoned"
            is_newest = self.mark is None or self.mark.serial == self._serial
            if status == "finished" and before != "finished" and is_newest:
                tail = self.pending.tail()
            if tail != "short":
                for route in self._fanout.routes:
                    route.discard()
                for store in self.stores.values():
                    store.may_write = tail == "whole"
                return before or status if (status, tail) == ("finished", "abandoned") else status
            self.consulted = True
            self._settle()
        self._fanout.close_windows()
        return status

    @property
    def _previous(self) -> dict[str, Any]:
        """The attempt before this one; empty on a new run."""
        return (self._run and self._run.previous) or {}

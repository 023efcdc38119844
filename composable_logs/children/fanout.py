"""The journal and all the children of an attempt, and waiting for them within bounds."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from composable_logs.children.child import Child
from composable_logs.children.direct import DirectChild
from composable_logs.children.follower import Follower
from composable_logs.children.health import Health
from composable_logs.children.store_follower import StoreFollower
from composable_logs.core.backend import BackendHooks, RunInfo, Status
from composable_logs.core.errors import LoggingError
from composable_logs.core.mark import Mark
from composable_logs.core.record import Record
from composable_logs.journal.rows import Row
from composable_logs.journal.writer import JournalWriter

#: With this many blocks' worth of rows in memory, the caller waits for the journal.
_MOST_WAITING_BLOCKS = 32
#: The longest that a late record waits for the children. It is safe once it is in the journal.
_LATE_SECS = 1.0


class Fanout:
    """Where the pipeline's rows go. With no journal, only children that are called at once."""

    def __init__(self, health: Health, patience: float) -> None:
        self.health = health
        self.journal: JournalWriter | None = None
        self.waiting: list[Row] = []
        self.direct: dict[str, Callable[[Record], None]] = {}
        self.room = 0.0
        #: Whether each call waits until its rows are written.
        self._synchronous = True
        self.members: list[DirectChild | Follower] = []
        self.followers: list[Follower] = []
        self.patience = patience
        self._started: list[DirectChild | Follower] = []
        self._waited_for: list[Follower] = []
        self._called_at = time.monotonic()

    def open(self, journal: JournalWriter) -> None:
        self.journal, self.waiting, self._synchronous = journal, journal.waiting, False

    def add(self, child: Child) -> DirectChild | Follower:
        backend = child.backend
        health = self.health.watch(child.name, backend.keeps_records, child.options["on_error"])
        member: DirectChild | Follower
        if child.on_callers_thread and not child.is_store:
            member = DirectChild(child, health)
            self.direct[child.name] = member.append
        else:
            assert self.journal is not None
            if child.is_store:
                member = StoreFollower(child, health, self.journal)
            else:
                member = Follower(child, health, self.journal.dir)
            self.followers.append(member)
            self.journal.listeners.append(member.hear)
            if child.on_callers_thread or not child.options["flush_secs"]:
                self._waited_for.append(member)
        self._synchronous |= bool(self._waited_for) or not child.options["flush_secs"]
        self.members.append(member)
        return member

    def start(self, member: DirectChild | Follower, run: RunInfo) -> None:
        """What the backend raises is raised here."""
        if isinstance(member, DirectChild):
            member.backend.start(run)
        elif member.wait(job := member.ask(partial(member.start, run)), self.patience):
            job.result()
        self._started.append(member)

    @property
    def stores(self) -> list[StoreFollower]:
        return [member for member in self.followers if isinstance(member, StoreFollower)]

    # For the pipeline

    def rows_are_waiting(self, weight: float) -> None:
        self.room = 0.0 if self._synchronous else 1.0
        if self.journal is None:
            self.waiting.clear()
        elif self._synchronous:
            self.journal.flush()
            self._ask_all(self._waited_for, lambda follower: follower.flush(sync=False))
        elif len(self.waiting) * weight > _MOST_WAITING_BLOCKS:
            self.journal.keep_up()
        else:
            self.journal.worker.wake()

    def late_row_is_waiting(self) -> None:
        if self.journal is not None:
            self.journal.flush()
            deadline = time.monotonic() + _LATE_SECS
            others = (f for f in self.followers if f not in self._waited_for and f.keeps_up())
            for job in [follower.ask(partial(follower.flush, sync=False)) for follower in others]:
                job.wait(max(deadline - time.monotonic(), 0))
        if self._synchronous:
            self.rows_are_waiting(0)

    def raise_deferred(self) -> None:
        self.health.raise_deferred()

    # For the attempt

    def flush(self, *, sync: bool = False) -> None:
        """Get every row to every child.

        `sync` also has the journal and the stores synced to disk. The other children's `sync` hook
        is called either way, as it is how they empty their own buffers.
        """
        syncing = self._write_journal(sync=sync)
        self._ask_all(self.followers, lambda f: f.flush(sync=sync or not f.child.is_store))
        syncing()
        for child in self._direct():
            if child.health.working or (sync and not child.health.resting()):
                child.call(child.backend.sync)

    def add_row(self, row: Row) -> None:
        if self.journal is not None:
            self.waiting.append(row)

    def sync_journal(self) -> None:
        if self.journal is not None:
            self.journal.flush(sync=True)

    def wake_stores(self) -> None:
        """Have them catch up and sync, without waiting for it."""
        for store in self.stores:
            if not store.child.on_callers_thread and store.keeps_up():
                store.ask(partial(store.flush, sync=True))

    def hurry(self) -> None:
        """At a signal that the app handles itself: write what is waiting, without its lock."""
        if self.journal is not None:
            self.journal.start_flush().wait(self.patience)
            own_thread = [f for f in self.followers if not f.child.on_callers_thread]
            self._ask_all(own_thread, lambda follower: follower.flush(sync=False))

    def voters(self) -> tuple[str, ...]:
        """The children that can be expected to store a mark now."""
        able = [f for f in self.followers if f.can_hold_marks]
        awake = [direct.child for direct in self._direct() if not direct.health.resting()]
        children = [*(follower.child for follower in able), *awake]
        return tuple(child.name for child in children if child.backend.keeps_records)

    def store_mark(self, mark: Mark) -> list[str]:
        """After the mark's row. Returns those of its voters that have failed to store it."""
        self.sync_journal()
        done = self._ask_all(self.followers, lambda follower: follower.flush(sync=False))
        holders = {f.name for f, has_it in done.items() if has_it and f.can_hold_marks}
        for child in self._direct():
            if not child.health.resting() and child.call(child.backend.hear_of_mark, mark):
                holders.add(child.child.name)
        return [name for name in mark.voters if name not in holders]

    def each(self, action: Callable[[Any], object], kind: type = BackendHooks) -> None:
        """Do something with each backend of a class, in its turn and under its error policy."""
        followers = [member for member in self.followers if isinstance(member.backend, kind)]
        if followers and self.journal is not None:
            self.journal.flush()
        self._ask_all(followers, lambda f: f.call(partial(action, f.backend)))
        for child in self._direct():
            if isinstance(child.backend, kind):
                child.call(action, child.backend)

    def ask(self, member: DirectChild | Follower, question: Callable[[], Any]) -> Any:
        """A child's answer, under its error policy; None if it fails or hangs."""
        answers: list[Any] = []

        def action() -> None:
            answers.append(question())

        if isinstance(member, DirectChild):
            member.call(action)
        else:
            self._ask_all([member], lambda follower: follower.try_hook(action))
        return answers[0] if answers else None

    def tick(self) -> None:
        for child in self._direct():
            child.tick()
        for follower in self.followers:
            follower.tick_here()

    def close(self, status: Callable[[], Status]) -> None:
        """Write what is left, and finish each child with the status as it is by then."""
        followers = [member for member in self.followers if member in self._started]
        try:
            with suppress(LoggingError):  # it is tried again below
                self._write_journal(sync=True)
            ended = self._ask_all(followers, lambda follower: follower.end())
            end = self.journal.end if self.journal else 0
            try:
                self.sync_journal()
            except LoggingError as error:
                self.health.defer(error)
            if self.journal and self.journal.end != end:
                ended = self._ask_all(followers, lambda follower: follower.end())
            for child in self._direct():
                child.call(child.backend.sync)
            self._ask_all(list(ended), lambda follower: follower.finish(status()))
            for child in self._direct():
                child.call(child.backend.finish, status())
        finally:
            self.stop()
        for follower in followers:
            if not follower.has_caught_up:
                follower.health.lose(follower.missing())

    def stop(self) -> None:
        for follower in self.followers:
            follower.give_up()
        if self.journal is not None:
            self.journal.worker.stop()
        for store in self.stores:
            store.let_go()

    def is_stuck(self, since: float) -> bool:
        """Whether nothing has got anywhere, since a moment, for longer than the patience."""
        workers = [f.worker for f in self.followers] + [j.worker for j in (self.journal,) if j]
        latest = max([since, self._called_at, *(worker.worked_at for worker in workers)])
        return time.monotonic() - latest > self.patience + 2

    def _write_journal(self, *, sync: bool) -> Callable[[], object]:
        """Returns what waits for the sync, which the children need not wait for."""
        if self.journal is not None:
            self.journal.flush()
        return self.journal.start_flush(sync=True).result if self.journal and sync else lambda: None

    def _direct(self) -> Iterator[DirectChild]:
        for member in self._started:
            if isinstance(member, DirectChild):
                self._called_at = time.monotonic()
                yield member

    def _ask_all(
        self, followers: list[Follower], action: Callable[[Follower], Any]
    ) -> dict[Follower, Any]:
        """The answers of those that do not hang. They all work at the same time."""
        asked = [f for f in followers if not f.still_hangs()]
        jobs = [(follower, follower.ask(partial(action, follower))) for follower in asked]
        return {f: job.result() for f, job in jobs if f.wait(job, self.patience)}

"""The engine: a pipeline, a journal and the children, and the phase that they are in."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path

from composable_logs.children.child import Child
from composable_logs.children.direct import DirectChild
from composable_logs.children.fanout import Fanout
from composable_logs.children.follower import Follower
from composable_logs.children.health import Health
from composable_logs.children.store_follower import StoreFollower
from composable_logs.core.backend import Link, Status
from composable_logs.core.errors import LoggingError, announce
from composable_logs.core.mark import GateState, Mark, apply_changes, changes
from composable_logs.core.record import Record
from composable_logs.core.worker import on_a_worker
from composable_logs.host.forks import Inbox
from composable_logs.journal.entries import Kind
from composable_logs.journal.history import History
from composable_logs.journal.rows import Note, note_row
from composable_logs.journal.writer import JournalWriter
from composable_logs.pipeline.lanes import ReducingLane
from composable_logs.pipeline.pipeline import Pipeline
from composable_logs.pipeline.stream import Stream
from composable_logs.pipeline.taker import Taker
from composable_logs.restore.finished_job import FinishedJob
from composable_logs.restore.rewind import Rewind, mark_row
from composable_logs.run.settings import RunSettings


class Phase(Enum):
    """Where an attempt stands. `restore_data()` can take it from WRITING back to RESTORED."""

    #: Nothing has been logged, and there is nothing to go back from.
    OPEN = auto()
    #: The gates are at a checkpoint. No file changes until there is something to write.
    RESTORED = auto()
    WRITING = auto()
    CLOSING = auto()
    CLOSED = auto()
    #: This is a forked worker, whose records go to the process that owns the run.
    FORKED = auto()


_NOT_YET_WRITING = (Phase.OPEN, Phase.RESTORED)


class Recorder:
    """Takes calls to the journal and the children, saves marks, and goes back to them.

    It knows nothing of `run.json`, so a backend that works alone has one too.
    """

    def __init__(self, settings: RunSettings, inbox: Inbox) -> None:
        self.health = Health(settings.secrets, lambda: self.pipeline.slow_down())
        self.fanout = Fanout(self.health, settings.patience_secs)
        self.pipeline: Pipeline = Pipeline(self.fanout, self.health.warnings)
        self.phase = Phase.OPEN
        #: The mark that was last saved or restored.
        self.mark: Mark | None = None
        #: In the phase RESTORED: the way back, and where the run ended if it is a finished job.
        self.rewind: Rewind | None = None
        self.finished_job: FinishedJob | None = None
        #: Called before a rewind is carried out, and when the attempt has begun to write.
        self.before_rewind: Callable[[Rewind], None] = lambda _: None
        self.on_writing: Callable[[], None] = lambda: None
        #: Raises `TakenOver`, once another job has the run.
        self._check_hold: Callable[[], None] = lambda: None
        self._inbox = inbox
        #: The number of marks in the journal, and the gates as the last of them has them.
        self._serial = 0
        self._marked_gates: GateState = {}
        self._marked_states: dict[Stream, object] = {}
        self.pipeline.guard(self._admit)

    # Setting up

    def open_journal(self, history: History, rank: int, attempt: int) -> JournalWriter:
        journal = JournalWriter(history, rank, attempt, None, self._journal_failed)
        self.fanout.open(journal)
        return journal

    def add(self, child: Child, directory: Path | None) -> DirectChild | Follower:
        member, journal = self.fanout.add(child), self.fanout.journal
        follower = member if isinstance(member, Follower) else None
        link = Link(
            name=child.name,
            dir=directory,
            journal_dir=journal.dir if journal else None,
            managed=not child.alone,
            flush=self.flush,
            report_progress=follower.worker.report_progress if follower else lambda: None,
            may_write=lambda: not isinstance(member, StoreFollower) or member.has_begun,
            last_step=partial(self._last_step, child.name),
        )
        child.backend.link_to_engine(link)
        self.add_taker(child)
        if journal and not child.alone:
            period = min(max((child.options["flush_secs"] or 4.0) / 4, 0.02), 60.0)
            journal.worker.period = min(period, journal.worker.period or math.inf)
            journal.worker.wake()
        return member

    def add_taker(self, child: Child) -> None:
        settings = child.options, child.filter, self.health.warnings, child.takes_any_order
        self.pipeline.streams.add(Taker(child.name, child.backend, *settings))

    def continue_journal(self, history: History) -> None:
        """Add to a journal that has marks, without going back to any."""
        self._serial = history.marks[-1].serial if history.marks else 0
        self._marked_gates = history.gates_at(history.end)

    def _last_step(self, child: str, key: str) -> int | None:
        stream = self.pipeline.streams.by_key.get(key)
        return stream.last_written(child) if stream else None

    def _journal_failed(self, error: LoggingError) -> None:
        if self.fanout.journal and self.fanout.journal.is_full:
            self.health.defer(error)
        else:
            self.health.warn(
                f"{error}. The records wait in memory, and it is tried again", "journal"
            )

    # Calls

    @contextmanager
    def call(self, name: str) -> Iterator[None]:
        """Hold the lock for a call, and raise afterwards what the error policies ask for."""
        if self.phase is Phase.FORKED:
            raise LoggingError(f"{name} belongs in the process that made the logger, not in a fork")
        with self.pipeline.lock:
            if self.phase in (Phase.CLOSING, Phase.CLOSED):
                raise LoggingError("this LoggerManager is closed")
            self._check_hold()
            self.read_inbox()
            yield
            self.health.raise_deferred()

    def flush(self) -> None:
        if self.phase in (Phase.OPEN, Phase.RESTORED, Phase.WRITING) and not on_a_worker():
            with self.call("flush"):
                self.write_held()
                self.fanout.flush()

    def read_inbox(self) -> None:
        for record, gate in self._inbox.receive():
            self.pipeline.receive(record, gate)

    def write_held(self, *, only_old: bool = False) -> None:
        """The steps that reducers hold for further calls."""
        if self.phase is Phase.WRITING:
            how = ReducingLane.release_if_old if only_old else ReducingLane.release
            self.pipeline.write_reduced(how)

    def refuse_calls(self, error: Callable[[], LoggingError]) -> None:
        """From any thread: the run is lost, and every call from now on says so."""

        def refuse() -> None:
            raise error()

        self._check_hold = refuse
        self.pipeline.guard(self._admit, ungated=True)

    def become_worker(self) -> None:
        """In a process that has just been forked, where none of the threads exists."""
        if self.phase not in (Phase.CLOSING, Phase.CLOSED):
            self.phase, self.health.unraised = Phase.FORKED, None
            self.pipeline.lock = threading.RLock()
            self.pipeline.guard(self._admit, ungated=True)

    def _admit(self, stream: Stream, record: Record) -> bool:
        """The pipeline's guard, in every phase but WRITING."""
        if self.phase is Phase.FORKED:
            self._inbox.send(record, stream.gate)
            return False
        if self.phase is Phase.CLOSED:
            raise LoggingError("this LoggerManager is closed")
        self._check_hold()
        if self.finished_job and self.finished_job.has(stream.key, record.step):
            return False
        self.begin_writing()
        return True

    # Going back

    def plan(self, rewind: Rewind) -> None:
        """Set the gates for a rewind, which is carried out when there is something to write."""
        self.phase, self.rewind = Phase.RESTORED, rewind
        self.pipeline.guard(self._admit)
        self.pipeline.streams.expect_repeats()
        self.stand_at(rewind.mark, rewind.gates)

    def stand_at(self, mark: Mark | None, gates: GateState) -> None:
        """Make the pipeline as it was at a mark."""
        self.mark = mark
        self.pipeline.streams.load(gates)
        self.pipeline.follow(mark)

    def history(self) -> History:
        """The journal with everything that has been logged."""
        assert self.fanout.journal is not None
        self.pipeline.slow_down()
        if self.is_rewinding:
            self.begin_writing()
        self.fanout.flush()
        history = self.fanout.journal.history()
        if self.phase is Phase.WRITING and (damage := history.first_damage()):
            raise LoggingError(f"{damage}. Resume the run, which mends it from the backends' files")
        return history

    def begin_writing(self) -> None:
        """The attempt has something to write. If it was restored, the rewind comes first."""
        if self.phase not in _NOT_YET_WRITING:
            return
        if (rewind := self.rewind) is None:
            self._realign_stores()
        else:
            self._rewind_now(rewind)
        if self.phase in _NOT_YET_WRITING:  # or else a signal handler has done the rest
            self.phase = Phase.WRITING
            self.rewind = self.finished_job = None
            self.pipeline.guard(None)
            self.on_writing()

    def _rewind_now(self, rewind: Rewind) -> None:
        journal, finished = self.fanout.journal, self.finished_job
        assert journal is not None
        repeating = finished if finished and finished.repeated else None
        if repeating:
            announce(
                "This job had finished, and now logs more. What it logs again up to the steps "
                "that it had reached is left out, and the earlier records stay"
            )
        elif not rewind.is_begun:
            self.before_rewind(rewind)
        rewind.is_begun = True
        journal.worker.submit(partial(self._carry_out, rewind, journal, repeating)).result()

    def _carry_out(self, rewind: Rewind, journal: JournalWriter, job: FinishedJob | None) -> None:
        """On the journal's thread, where no signal handler can cut in. One may ask for it again.

        A finished `job` that goes over old ground keeps its records.
        """
        if rewind.is_done or self.phase is not Phase.RESTORED:
            return
        if job:
            self.stand_at(rewind.mark, rewind.gates | job.gates())
            job.keep_out_old_steps(self.pipeline.streams)
        else:
            try:
                journal.add_unannounced(rewind.rows(), rewind.kept)
            except Exception:
                rewind.is_begun = False
                raise
            self.stand_at(rewind.mark, rewind.gates)
        self._serial = rewind.mark.serial if rewind.mark else 0
        self._marked_gates, self._marked_states = rewind.marked_gates, {}
        rewind.is_done = True
        self._realign_stores()

    def _realign_stores(self) -> None:
        for store in self.fanout.stores:
            store.realign_soon()

    @property
    def is_rewinding(self) -> bool:
        """Whether an exception has cut into the wait for a rewind, which goes on without it."""
        return bool((rewind := self.rewind) and rewind.is_begun)

    # Saving

    def make_durable(self) -> None:
        self.begin_writing()
        self.write_held()
        self.fanout.flush(sync=True)

    def save(self, mark: Mark) -> None:
        """Complete a mark with the state of the logs, and store it."""
        self.begin_writing()
        self.pipeline.slow_down()  # other threads now wait for the lock
        self.write_held()
        states = {
            s: s.state for s in self.pipeline.streams if self._marked_states.get(s) is not s.state
        }
        gates: GateState = {}
        for stream, state in states.items():
            stream.dump(state, gates)
        changed = changes(self._marked_gates, gates)
        stores = tuple(store.name for store in self.fanout.stores)
        mark = replace(mark, wall_time=time.time(), stores=stores, voters=self.fanout.voters())
        mark = mark.with_an_id()
        while True:
            mark = replace(mark, serial=self._serial + 1)
            row = mark_row(mark, changed)
            if mark.serial == self._serial + 1:  # no handler has saved meanwhile
                self._serial, self.mark = mark.serial, mark
                self.fanout.waiting.extend([row] if self.fanout.journal else ())
                break
        self.pipeline.follow(self.mark)
        apply_changes(self._marked_gates, changed)
        self._marked_states.update(states)
        if failed := self.fanout.store_mark(mark):  # they must not hold the checkpoint back
            self.fanout.add_row(note_row(Note(Kind.EXCUSE, {"mark": mark.id, "children": failed})))
            self.fanout.sync_journal()

    # Ending

    def close(self, status: Status) -> Status:
        """Write what is left and finish the children. Returns `failed` after an error."""
        try:
            if self.phase is Phase.OPEN:
                self.begin_writing()
            if self.phase is Phase.WRITING:
                self.phase = Phase.CLOSING
                self.pipeline.slow_down()
                self.pipeline.write_reduced(ReducingLane.close)
            self.phase = Phase.CLOSING
            self.fanout.close(lambda: "failed" if self.health.unraised else status)
        finally:
            self.stop()
        return "failed" if self.health.unraised else status

    def stop(self) -> None:
        """Write no more."""
        self.phase = Phase.CLOSED
        self.pipeline.guard(self._admit, ungated=True)
        self.fanout.stop()
        self._inbox.close()

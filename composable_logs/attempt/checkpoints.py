"""Which checkpoint an attempt goes back to, and saving new ones."""

import os
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any

from composable_logs.attempt.recorder import Phase, Recorder
from composable_logs.attempt.surprises import surprises
from composable_logs.bucket.stand_ins import fetch_if_stand_in
from composable_logs.bucket.uploader import Uploader
from composable_logs.children.store_follower import StoreFollower
from composable_logs.core import disk
from composable_logs.core.backend import Status, StoreHooks
from composable_logs.core.errors import few, warn
from composable_logs.core.mark import (
    NO_STATE,
    CheckpointFn,
    Counters,
    GateState,
    Mark,
    ReusedPath,
    as_path,
    written_at,
)
from composable_logs.journal.absence import as_left, last_attempt, saved_without
from composable_logs.journal.history import History
from composable_logs.readers.stored import StoredRun, journal_of
from composable_logs.restore import gates
from composable_logs.restore.choice import Choice, Votes, choose, marked_at, still_there
from composable_logs.restore.lookup import best_mark, intact, warn_if_written_since, written_over
from composable_logs.restore.rewind import ForkPoint, Rewind
from composable_logs.restore.stragglers import Stragglers
from composable_logs.run.ranks import ranks_in
from composable_logs.run.run import Run
from composable_logs.run.settings import RunSettings


class Origin(Enum):
    """Where an attempt's current mark came from."""

    NOWHERE = auto()
    RESTORED = auto()
    SAVED = auto()


class Checkpoints:
    """Asks the children for their marks, applies `restore_from`, and has the recorder act on it."""

    def __init__(self, recorder: Recorder, run: Run | None, settings: RunSettings) -> None:
        self._recorder, self._run, self._settings = recorder, run, settings
        self.origin = Origin.NOWHERE
        #: Whether the caller has looked at the restore state.
        self.consulted = False
        #: The entry that "from zero" goes back to: what a new run found in its children stays.
        self.beginning = 0
        #: The stores that were added to a finished run, and could not be filled at close.
        self.left_unfilled: list[str] = []
        #: Whether a trainer has answered SIGTERM by saving and returning as if it were done.
        self.stopped_early = False
        #: Of a run in a bucket.
        self.uploader: Uploader | None = None
        self._stragglers: Stragglers | None = None
        recorder.before_rewind = self._warn_of_surprises

    # Restoring

    def consult(self) -> None:
        self.consulted = True

    def restore(self, *, again: bool = False) -> None:
        """Choose by `restore_from`. If the caller has asked before, go back to the same mark."""
        run, recorder = self._run, self._recorder
        if run is None:
            return
        if self.origin is Origin.RESTORED and not again:
            if self.consulted and recorder.phase is Phase.WRITING:
                self._plan_return_to(recorder.mark, recorder.history(), {})
            recorder.pipeline.streams.expect_repeats()
            return
        history = recorder.history()
        votes = self._votes(history)
        if run.rank and self.origin is not Origin.SAVED:
            restored = run.attempt["restored"]
            history = self._after_absence(history, restored and Mark.from_json(restored).counters)
            self._plan_return_to(_as_rank_0(run, history), history, votes)
            return
        mark, warning = self._choose(run, history, votes)
        if warning:
            warn(warning)
        if mark and self.origin is not Origin.SAVED:
            warn_if_written_since(mark, run.dir)
        if mark is None and recorder.phase is Phase.WRITING:
            warn(
                "restore_data() found no checkpoint, so the run starts again from zero. What was "
                "logged before this call goes to rewound/; to keep it, call restore_data() first"
            )
        self._plan_return_to(mark, history, votes)

    def _choose(self, run: Run, history: History, votes: Votes) -> Choice:
        policy, asked = self._settings.restore_from, self._settings.resume_epoch
        if self.origin is Origin.SAVED:
            return choose(history.marks, votes, policy)
        if run.previous is None and run.manifest.parent:
            return Choice(history.marks[-1])
        if self._settings.fork_from:  # the epoch is the parent's
            asked = None
        if isinstance(asked, str):
            return Choice(best_mark(run.dir, run.manifest, history))
        choice = choose(history.marks, votes, policy, asked, self._ranks(run, history))
        if choice.mark and asked is not None:
            mark, is_overwritten = intact(choice.mark, history.marks, run.dir, run.stored)
            choice = Choice(mark, written_over(mark) if is_overwritten else choice.warning)
        if choice.mark and self.uploader:
            kept = still_there(choice.mark, history.marks, self.uploader.lacks, asked)
            return kept if kept.mark != choice.mark else choice
        if choice.mark is None or run.stored.status == "finished":
            return choice
        kept = still_there(choice.mark, history.marks, partial(is_gone, run.dir), asked)
        if kept.mark is None or kept.mark == choice.mark:
            return choice
        # Only a trainer's marks have a step. Its callbacks may save a file just to upload it.
        if choice.mark.step is not None:
            return kept
        return Choice(
            choice.mark,
            f"the checkpoint {choice.mark.path} is gone. To go on from an earlier one, set "
            f"logging.resume_epoch={kept.mark.epoch}",
        )

    def fetch_restored(self) -> None:
        """At once, as a trainer may look for the checkpoint itself."""
        if self._run and (mark := self._recorder.mark):
            fetch_if_stand_in(mark.file(self._run.dir), self._run.dir)

    def resume_at(self, counters: Counters, step: int | None) -> None:
        self.consulted = True
        unmarked = replace(Mark.of_counters(counters), step=step)
        mark = None if counters == NO_STATE else unmarked
        if self._run is None:
            self._recorder.stand_at(mark, {})
            return
        history = self._recorder.history()
        votes = self._votes(history)
        history = self._after_absence(history, counters if mark else None)
        if marked := marked_at(history.marks, counters):
            mark, _ = intact(marked, history.marks, self._run.dir, self._run.stored)
        self._plan_return_to(mark, history, votes)

    def _after_absence(self, history: History, going_to: Counters | None) -> History:
        """A rank that goes to a checkpoint which was saved while it was away, has nothing of it."""
        run = self._run
        until = len(run.manifest.attempts) - 1 if run else 0
        if not (run and run.rank and going_to and last_attempt(history) < until):
            return history
        left = as_left(history, journal_of(run.dir, run.manifest, 0), until)
        return history if marked_at(left.marks, going_to) else left

    def return_to(self, mark: Mark | None) -> None:
        """Go back to a mark of this attempt, whatever others have the same counters."""
        self.consulted = True
        if self._run is None:
            self._recorder.stand_at(mark, {})
        else:
            self._plan_return_to(mark, self._recorder.history(), {})

    def _plan_return_to(self, mark: Mark | None, history: History, votes: Votes) -> None:
        recorder, self.origin = self._recorder, Origin.RESTORED
        known: GateState = {}
        stores = {store.name for store in recorder.fanout.stores}
        for name, vote in votes.items() if mark and not mark.serial else ():
            if mark and isinstance(vote, Mark) and name not in stores:
                known |= gates.from_counters(name, mark)
        if self._previous or history.marks or recorder.phase is not Phase.OPEN:
            takers = recorder.pipeline.streams.takers
            fork = self._fork_point()
            recorder.plan(
                Rewind(
                    history, mark, takers, beginning=self.beginning, known_gates=known, fork=fork
                )
            )
        else:  # the checkpoint is a child's own, and the journal has nothing to take back
            recorder.stand_at(mark, (gates.from_rows(history.rows()) if mark else {}) | known)

    def _fork_point(self) -> ForkPoint | None:
        run = self._run.manifest if self._run else None
        if run is None or run.fork_mark is None:
            return None
        return ForkPoint(run.fork_mark, run.attempts[0]["started"])

    def _votes(self, history: History) -> Votes:
        fanout, votes = self._recorder.fanout, {}
        may_guess = not self._previous and self._recorder.phase is Phase.OPEN
        for member in fanout.members:
            if isinstance(member, StoreFollower) and self.uploader and self._previous:
                vote = len(history.marks)  # its files may be from any earlier stay on this machine
            elif isinstance(member, StoreFollower):
                vote = fanout.ask(member, partial(_store_vote, member, history, may_guess))
            else:
                vote = fanout.ask(member, partial(_own_vote, member.backend))
            if vote:
                votes[member.child.name] = vote
        fanout.raise_deferred()
        return votes

    def _ranks(self, run: Run, history: History) -> list[set[Counters]]:
        """For each other rank that has any checkpoint: those that it holds or was away for."""
        found = []
        for rank in ranks_in(run.dir) if self._settings.ranks == "all" else ():
            stored = StoredRun(run.dir, run.manifest, rank)
            if marks := stored.marks():
                excused = saved_without(rank, stored.as_written, history, run.manifest.attempts)
                found.append({mark.counters for mark in marks} | excused)
        return found

    def _warn_of_surprises(self, rewind: Rewind) -> None:
        assert self._run is not None
        for message in surprises(self._run, rewind, consulted=self.consulted):
            self._recorder.health.warnings.once(message)
        self._stragglers = Stragglers(rewind)

    def warn_of_lost_results(self) -> None:
        """At the first checkpoint after a rewind, or else at the end."""
        found, self._stragglers, journal = self._stragglers, None, self._recorder.fanout.journal
        if found and found.names and journal and (lost := found.lost_from(journal.history())):
            self._recorder.health.warn(
                f"{few(list(map(repr, lost)))} at step {found.step} came after the checkpoint "
                "that the run went back to, and was not logged again. load_run(attempt=N) has it "
                "for the earlier attempt. Log such results before save_data, or use "
                "mark_checkpoint(..., step=step)"
            )

    # Saving

    def prepare(self, counters: Counters) -> bool:
        """Before a checkpoint is written. False if a finished job has marked it before."""
        recorder = self._recorder
        with recorder.call("save_data"):
            if recorder.finished_job and recorder.mark and counters <= recorder.mark.counters:
                return False
            recorder.make_durable()
        if self.uploader:
            self.uploader.before_checkpoint()
        return True

    def save(self, mark: Mark, function: CheckpointFn | None) -> None:
        """The mark gets the path that the function returns."""
        if function is not None and not callable(function):
            raise TypeError(
                f"save_checkpoint_fn is a function that saves a checkpoint, not {function!r}"
            )
        is_new = self.prepare(mark.counters)
        # Without the lock, as the function may take long, or wait for a thread that logs.
        returned = function(*mark.counters) if function else None
        path, reuses_path = as_path(returned), isinstance(returned, ReusedPath)
        if path is not None and self._run is not None and os.path.isfile(path):
            disk.sync(Path(path))
        if is_new:
            with self._recorder.call("save_data"):
                self.origin = Origin.SAVED
                mark = self._placed(replace(mark, path=path, reuses_path=reuses_path))
                if self.uploader:
                    is_saved = function is not None and mark.step is None  # and not a trainer's end
                    self.uploader.take(mark := mark.with_an_id(), is_saved=is_saved)
                self._recorder.save(mark)

    def _placed(self, mark: Mark) -> Mark:
        """With what finds its checkpoint from another directory, and tells if that was replaced."""
        if mark.path is None or self._run is None:
            return mark
        full, run_dir = Path(os.path.realpath(mark.path)), self._run.dir.resolve()
        if full.is_relative_to(run_dir):
            return replace(mark, path_in_run=str(full.relative_to(run_dir)))
        if (written := written_at(full)) is None:  # such as a URL
            return mark
        return replace(mark, full_path=os.path.abspath(mark.path), written=written)

    # Ending

    def before_close(self, status: Status) -> Status:
        """An attempt that logged nothing changes no record, unless it has the run's end to write.

        Returns the run's status. Only opening and closing an interrupted run does not finish it.
        """
        recorder = self._recorder
        if self.stopped_early and status == "finished":
            status = "interrupted"
        is_new_fork = self._run and self._run.manifest.parent and not self._previous
        if is_new_fork:  # its backends get the parent's history, however it ends
            self.consulted = True
        if recorder.is_rewinding or is_new_fork:
            recorder.begin_writing()
        if recorder.rewind is None or status != "finished":
            return status
        before: Status | None = self._previous.get("status")
        if before == "finished":
            self._complete_stores(recorder.rewind)
            return status
        if recorder.rewind.loses_records():
            return before or status
        self.consulted = True
        recorder.begin_writing()
        return status

    def _complete_stores(self, rewind: Rewind) -> None:
        """Those of a finished run that are new, were behind at its end, or have lost files since.

        A new one is filled by a rewind, and so only if that takes nothing from the others.
        """
        run, fanout = self._run, self._recorder.fanout
        assert run is not None
        if (params := run.stored.params) != run.manifest.params:  # they were started with others
            fanout.each(lambda backend: backend.write_params(params), StoreHooks)
        stores = {store.name: store for store in fanout.stores}
        current = self._current_children()
        new = [name for name in stores if name not in current]
        dropped = [name for name, c in current.items() if c.get("store") and name not in stores]
        if new and rewind.mark and not dropped and not rewind.loses_records():
            self.consulted = True
            self._recorder.begin_writing()
            return
        self.left_unfilled = new
        for name in self.complete_children() & stores.keys():
            stores[name].realign_soon()

    def complete_children(self) -> set[str]:
        """Those for which the journal has everything up to the end of the last attempt."""
        return self._current_children().keys() - self._recorder.history().incomplete

    def _current_children(self) -> dict[str, Any]:
        """What `run.json` says of the children of the last attempt that wrote."""
        assert self._run is not None
        return {name: c for name, c in self._run.manifest.children.items() if c["current"]}

    @property
    def _previous(self) -> dict[str, Any]:
        """The attempt before this one; empty on a new run."""
        return (self._run and self._run.previous) or {}


def _store_vote(store: StoreFollower, history: History, may_guess: bool) -> int | Mark | None:
    """How many of the journal's marks it holds. With a damaged list of them, it has no vote."""
    numbers, cursors = history.mark_numbers, store.cursor_file().read()
    known = [numbers[key] for key in cursors.mark_ids if key in numbers]
    if known and not cursors.is_damaged:
        newest = max(known)
        return sum(numbers[mark.id] <= newest for mark in history.marks)
    counters = store.backend.unmarked_counters() if may_guess else None
    return Mark.of_counters(counters) if counters and counters != NO_STATE else None


def _own_vote(backend: Any) -> Mark | None:
    if (counters := backend.restore_data()) == NO_STATE:
        return None
    path = as_path(getattr(getattr(backend, "inner", None), "checkpoint_path", None))
    return replace(Mark.of_counters(counters), path=path)


def is_gone(run_dir: Path, mark: Mark) -> bool:
    """Whether a mark names a local checkpoint that does not exist."""
    file = mark.file(run_dir)
    return file is not None and "://" not in str(mark.path) and not file.exists()


def _as_rank_0(run: Run, history: History) -> Mark | None:
    """This rank's mark of the checkpoint that rank 0 has chosen.

    It keeps its own path only if that is a file of this rank's: all must load the same weights.
    """
    if not (restored := run.attempt["restored"]):
        return None
    theirs = Mark.from_json(restored)
    own = marked_at(history.marks, theirs.counters) or theirs
    if own.path == theirs.path:
        return own
    if own.path and all(own.path != m.path for m in StoredRun(run.dir, run.manifest).marks()):
        return own
    return own.at(
        str(theirs.file(run.dir)) if theirs.full_path else theirs.path, theirs.path_in_run
    )

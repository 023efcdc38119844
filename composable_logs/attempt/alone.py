"""The engine for a backend that works without a manager: one child, and no `run.json`."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from composable_logs.attempt.recorder import Phase, Recorder
from composable_logs.children.child import Child
from composable_logs.core import disk
from composable_logs.core.backend import BackendHooks, RunInfo, Status, StoreHooks
from composable_logs.core.mark import NO_STATE, CheckpointFn, Counters, Mark, as_path
from composable_logs.core.options import INTERVALS
from composable_logs.core.record import Record
from composable_logs.host.forks import Inbox
from composable_logs.journal.history import History
from composable_logs.restore import gates
from composable_logs.restore.mending import import_if_needed
from composable_logs.restore.rewind import Rewind
from composable_logs.restore.sources import source_of
from composable_logs.run.settings import RunSettings


class Alone:
    """Writes each record at once, on the caller's thread, and raises what the backend raises.

    The backend keeps its own gates. A store has its journal inside its directory.
    """

    def __init__(self, backend: BackendHooks, directory: Path | None) -> None:
        self._name = backend.kind or "store"
        inbox = Inbox(lambda: self.recorder.become_worker(), lambda: self.recorder.flush())
        self.recorder: Recorder = Recorder(RunSettings(), inbox)
        options = dict.fromkeys(INTERVALS) | {"reduce": "last", "flush_secs": 0}
        options |= {"exclude_arrays": False, "on_error": "alone"}
        self._saves: Counter[Counters] = Counter()
        history = self._open_journal(backend) if isinstance(backend, StoreHooks) else None
        member = self.recorder.add(Child(self._name, backend, options, alone=True), directory)
        name = directory.name if directory else "run"
        self.recorder.fanout.start(member, RunInfo(id=name, name=name, experiment_name=name))
        if history and history.end and isinstance(backend, StoreHooks) and _is_empty(backend):
            # Its files were removed to start afresh, and only the hidden ones are left.
            self.recorder.plan(Rewind(history, None, self.recorder.pipeline.streams.takers))

    def _open_journal(self, store: StoreHooks) -> History:
        disk.make_dir(store.log_dir)
        history = History.read(store.log_dir / f".{self._name}-journal")
        journal, source = self.recorder.open_journal(history, 0, 0), source_of(self._name, store)
        # A manager, or an earlier release, may have written here since.
        last = source.cursors.cursors[-1] if source.cursors.cursors else None
        is_stale = last is None or history.number_of(last.mark, last.entry) is None
        if import_if_needed(journal, history, lambda: [source], is_stale=is_stale):
            history = journal.history()
        self.recorder.continue_journal(history)
        self._saves.update(mark.counters for mark in history.marks)
        return history

    def log(self, record: Record, gate: str | None) -> None:
        recorder = self.recorder
        with recorder.pipeline.lock:
            if recorder.phase is not Phase.FORKED:
                recorder.read_inbox()
            recorder.pipeline.admit(
                recorder.pipeline.stream(record.scope, record.axis, gate), record
            )
            if recorder.phase is Phase.WRITING:
                for follower in recorder.fanout.followers:
                    follower.tick_here()
            recorder.health.raise_deferred()

    def save(self, counters: Counters, function: CheckpointFn | None) -> Mark:
        with self.recorder.call("save_data"):
            self.recorder.make_durable()
        path = as_path(function(*counters)) if function else None
        mark = replace(Mark.of_counters(counters, self._saves[counters]), path=path)
        with self.recorder.call("save_data"):
            self._saves[counters] += 1
            self.recorder.save(mark)
        return mark

    def restore(self, store: StoreHooks) -> tuple[Mark | None, Counters]:
        """To the newest mark. With none, to zero, unless the store can tell where it stopped."""
        recorder = self.recorder
        with recorder.call("restore_data"):
            history = recorder.history()
            mark = history.marks[-1] if history.marks else None
            if mark is None and (counters := store.unmarked_counters()) is not None:
                recorder.stand_at(None, gates.from_rows(history.rows()))
                return None, counters
            recorder.plan(Rewind(history, mark, recorder.pipeline.streams.takers))
        return mark, mark.counters if mark else NO_STATE

    def last_steps(self) -> list[tuple[str, str, str, int | None]]:
        """The scope, axis, gate and last step of each gated stream."""
        streams = self.recorder.pipeline.streams
        return [(s.scope, s.axis, s.gate, s.last_written(self._name)) for s in streams if s.gate]

    def close(self, status: Status) -> None:
        recorder = self.recorder
        with recorder.pipeline.lock:
            if recorder.phase is not Phase.FORKED:
                recorder.read_inbox()
                if recorder.phase is Phase.WRITING:
                    recorder.close(status)
                recorder.stop()
                recorder.health.raise_deferred()


def _is_empty(store: StoreHooks) -> bool:
    if store.reads_the_journal:
        return False
    reader = store.own_reader()
    return not (reader.files() if reader else any(store.position().values()))

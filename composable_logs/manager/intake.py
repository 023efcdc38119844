"""Getting appended records into a run's journal and backends, when no job is there to do it.

A script does this when it closes. If a job has the run's lock, the script leaves it to that job,
which looks once more after it has let go of the lock. So whichever ends last sees to it.
"""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from composable_logs.attempt.recorder import Recorder
from composable_logs.attempt.shortfalls import replay_command, warn_of_what_is_missing
from composable_logs.children.child import Child
from composable_logs.core import disk
from composable_logs.core.errors import warn
from composable_logs.host.forks import Inbox
from composable_logs.journal import appended
from composable_logs.journal import history as journals
from composable_logs.journal.appended import Waiting, rows_of
from composable_logs.journal.writer import JournalWriter
from composable_logs.loggers.csv import CsvLogger
from composable_logs.loggers.file import FileLogger
from composable_logs.loggers.jsonl import JsonlLogger
from composable_logs.loggers.pandas import PandasLogger
from composable_logs.loggers.service import ServiceLogger, lack_warning
from composable_logs.loggers.tensorboard import TensorboardLogger
from composable_logs.manager.members import INHERITED
from composable_logs.readers.shares import StoredShares
from composable_logs.readers.stored import journal_of
from composable_logs.restore.mending import import_if_needed
from composable_logs.restore.sources import Source, source_of, stored_sources
from composable_logs.run.lock import RunInUse, RunLock, locked
from composable_logs.run.manifest import FORMAT_VERSION, Manifest
from composable_logs.run.ranks import child_dir
from composable_logs.run.settings import RunSettings
from composable_logs.services.outbox import SERVICE_NAMES, Outbox
from composable_logs.services.sender import Sender

_BUILT_IN = {
    store.kind: store
    for store in (CsvLogger, FileLogger, JsonlLogger, PandasLogger, TensorboardLogger)
}
#: In `journal/appended/`, from the start of an intake to its end.
_UNFINISHED = ".intake"
_SENDING_SECS = 60.0


def take_in(
    run_dir: Path,
    selected: Sequence[Child] = (),
    settings: RunSettings | None = None,
    *,
    always: bool = False,
    send: bool = True,
) -> bool:
    """Returns whether it did. Unless it is done `always`, it is only if there is something to do.

    `selected` are the children of the caller's own config. Only they can vouch for a place outside
    the run, or for code of the user's.
    """
    if not always and not is_due(run_dir):
        return False
    with locked(run_dir / ".append-lock"):
        try:
            lock = RunLock(run_dir, visitor=True)
        except RunInUse:
            return False
        try:
            intake = _Intake(run_dir, selected, settings or RunSettings())
            intake.write()
        finally:
            lock.release()
    if send:  # without the lock, so that a job which starts need not wait for a server
        intake.send()
    return True


def is_due(run_dir: Path) -> bool:
    """Whether scripts have appended something that the backends have yet to get."""
    journal_dir = run_dir / journals.DIR_NAME
    if not appended.script_dirs(journal_dir):
        return False
    was_cut_short = (journal_dir / appended.DIR_NAME / _UNFINISHED).exists()
    return was_cut_short or bool(
        Waiting(journal_of(run_dir, Manifest.read(run_dir), 0)).new_records()
    )


class _Intake:
    """One turn at a run, under its lock. Each step can be cut short and done again."""

    def __init__(self, run_dir: Path, selected: Sequence[Child], settings: RunSettings) -> None:
        self._dir, self._run = run_dir, Manifest.read(run_dir)
        self._shares = StoredShares(self._run.children)
        self._selected = {child.name: child for child in selected if self._is_the_runs(child)}
        self._recorder = Recorder(settings, Inbox(lambda: None, lambda: None, enabled=False))
        self._outboxes: dict[str, Outbox] = {}

    def _is_the_runs(self, child: Child) -> bool:
        known, place = self._run.children.get(child.name), child.place(self._run.name, self._dir)
        if known is None or known["kind"] != place["kind"]:
            return False
        return child_dir(self._dir, known).resolve() == child_dir(self._dir, place).resolve()

    def write(self) -> None:
        run, recorder = self._run, self._recorder
        journal = recorder.open_journal(journal_of(self._dir, run, 0), 0, len(run.attempts))
        unfinished = journal.dir / appended.DIR_NAME / _UNFINISHED
        try:
            disk.make_dir(unfinished.parent)
            unfinished.touch()
            children = [child for name in self._shares.stores if (child := self._child(name))]
            stores = [recorder.add(child, self._place(child.name)) for child in children]
            self._add_to(journal)
            for store in stores:
                disk.make_dir(store.backend.log_dir)
                recorder.fanout.start(store, run.info(self._dir))
            recorder.close("interrupted" if run.status == "running" else run.status)
        finally:
            recorder.stop()
        self._extend_orders(journal)
        warn_of_what_is_missing(recorder, self._dir)
        recorder.health.raise_deferred()
        unfinished.unlink()

    def _add_to(self, journal: JournalWriter) -> None:
        run, known = self._run, self._run.children

        def sources() -> list[Source]:
            stores = self._recorder.fanout.stores
            others = {name: c for name, c in known.items() if all(s.name != name for s in stores)}
            own = (source_of(store.name, store.backend, known[store.name]) for store in stores)
            return [*own, *stored_sources(others, self._dir, 0)]

        is_stale = run.format_version < FORMAT_VERSION
        import_if_needed(journal, journal.history(), sources, is_stale=is_stale)
        if records := Waiting(journal.history()).new_records():
            journal.add_unannounced(rows_of(records, self._shares))
        run.format_version = FORMAT_VERSION
        run.note_journal(*journal.on_disk)
        run.write(self._dir)

    def _place(self, name: str) -> Path:
        return child_dir(self._dir, self._run.children[name])

    def _child(self, name: str) -> Child | None:
        """None for a service, and for a store that this process must leave alone."""
        known, selected = self._run.children[name], self._selected.get(name)
        kind, is_outside = known["kind"], known["home"] != "."
        if self._run.is_copy_at(self._dir) and (is_outside or kind in SERVICE_NAMES):
            warn(f"{self._dir} is a copy, so {name!r}, which is its original's, gets nothing")
        elif not selected and (is_outside or kind not in {*_BUILT_IN, *SERVICE_NAMES}):
            why = (
                f"lies outside the run, in {self._place(name)}" if is_outside else "is not built in"
            )
            warn(
                f"{name!r} lacks what was appended: it {why}, and this config does not select it. "
                "The journal has everything. The next script or resume that selects it fills it, "
                f"and so does: {replay_command(self._dir, name)} --source {shlex.quote(name)}"
            )
        elif kind in SERVICE_NAMES:
            self._outboxes[name] = Outbox(self._place(name))
        elif selected:
            return selected
        else:
            backend = _BUILT_IN[kind]()
            options: dict[str, Any] = {key: getattr(backend, key) for key in INHERITED}
            return Child(name, backend, options | {"background": False})
        return None

    def _extend_orders(self, journal: JournalWriter) -> None:
        self._outboxes = {name: box for name, box in self._outboxes.items() if box.has_order()}
        for name, outbox in self._outboxes.items():
            way = os.path.relpath(journal.dir.resolve(), outbox.dir.resolve())
            outbox.put_order(replace(outbox.order(), journal=way, child=name, until=journal.end))

    def send(self) -> None:
        for name, outbox in self._outboxes.items():
            backend = self._selected[name].backend if name in self._selected else None
            seconds, credentials = _SENDING_SECS, {}
            if isinstance(backend, ServiceLogger):
                seconds = backend.close_timeout
                credentials = backend.credentials(self._run.info(self._dir))
            order = outbox.order()
            sender = Sender(outbox, credentials, live=False) if seconds and outbox.left() else None
            if sender:
                sender.wait(seconds)
            is_ours = outbox.order().writer == order.writer  # else a job has begun, and sends it
            if is_ours and not (sender and sender.exit_code() == 0) and (left := outbox.left()):
                why = (sender and sender.trouble()) or f"{seconds:g} s are over"
                warn(lack_warning(order.service, left, why, self._dir))

"""Writing a stored run into a backend: the journal gets what it is to take, and it catches up."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from composable_logs.attempt.recorder import Recorder
from composable_logs.children.child import Child
from composable_logs.children.realign import shared_beginning
from composable_logs.children.store_follower import StoreFollower
from composable_logs.core import disk
from composable_logs.core.errors import ConfigError, LoggingError
from composable_logs.core.record import Record
from composable_logs.host.forks import Inbox
from composable_logs.journal.entries import Kind
from composable_logs.journal.history import report
from composable_logs.journal.rows import ANYONE, Note, note_row
from composable_logs.journal.writer import JournalWriter
from composable_logs.manager.intake import take_in
from composable_logs.pipeline.lanes import ReducingLane
from composable_logs.pipeline.taker import Taker
from composable_logs.readers.stored import JOURNAL, StoredRun, journal_of
from composable_logs.restore.filling import Filled, Filler
from composable_logs.restore.mending import import_if_needed
from composable_logs.restore.sources import Source, stored_sources
from composable_logs.run.lock import RunLock, is_locked
from composable_logs.run.manifest import FORMAT_VERSION, Manifest
from composable_logs.run.ranks import child_dir, ranks_in
from composable_logs.run.settings import RunSettings

#: Wraps the records as they are read, as a progress bar does.
Track = Callable[[Iterable[Any]], Iterable[Any]]


@dataclass
class Replayed:
    """What a replay did."""

    source: str
    place: Path
    written: int = 0
    #: Whether what the backend held was set aside.
    rewritten: bool = False


def replay(
    directory: Path, make_child: Callable[[], Child], source: str | None = None, track: Track = iter
) -> Replayed:
    """Make a child hold the run's records, or those that `source` took, and list it in `run.json`.

    Only what it lacks is added. If it holds something else, that is set aside first. `make_child`
    is called for each rank.
    """
    Manifest.read(directory)  # before the lock, which leaves a file
    if is_locked(directory):
        raise LoggingError(f"{directory} is still being written. Replay it when it has ended")
    take_in(directory)
    lock = RunLock(directory)
    try:
        run, child = Manifest.read(directory), make_child()
        place = _place_of(child, run, directory)
        name = StoredRun(directory, run).named(source) if source else JOURNAL
        result, is_stale = Replayed(name, child_dir(directory, place)), run.format_version < 2
        taker = name if source and name in run.children else ANYONE
        for rank in (0, *ranks_in(directory)):
            copy = _Copy(run, directory, rank, make_child() if rank else child, place)
            copy.carry_out(taker, is_stale, track, result)
        return result
    finally:
        lock.release()
        take_in(directory)  # what was appended meanwhile


def _place_of(child: Child, run: Manifest, directory: Path) -> dict[str, Any]:
    """The child's entry in `run.json`. A copy is not `current`, so readers prefer the original."""
    if not child.is_store:
        raise ConfigError(
            f"logger.{child.name} cannot be read back, so a second replay would double its "
            "records. Only a Store can be replayed into"
        )
    place = child.place(run.name, directory) | {"current": False}
    if known := run.children.get(child.name):
        there = child_dir(directory, known)
        if known["kind"] != place["kind"]:
            raise ConfigError(
                f"the run has a child {child.name!r} already: {known['kind'] or 'a logger'} in "
                f"{there}. Replay under another name"
            )
        if there.resolve() != child_dir(directory, place).resolve():
            raise ConfigError(
                f"the run has a child {child.name!r} already, in {there}. Nothing is written to a "
                f"place that only run.json names: give its logger.{child.name}.root_dir, or replay "
                "under another name"
            )
        return place | known | {"store": True}
    for name, other in run.children.items():
        if child_dir(directory, other) == child_dir(directory, place):
            raise ConfigError(f"logger.{child.name} would write where {name!r} has its files")
    return place


class _Copy:
    """The replay of one rank. Each step can be cut short and done again."""

    def __init__(
        self, run: Manifest, directory: Path, rank: int, child: Child, place: dict[str, Any]
    ) -> None:
        self._run, self._directory, self._rank = run, directory, rank
        self._child, self._place = child, place
        child.options["on_error"] = "alone"
        inbox = Inbox(lambda: None, lambda: None, enabled=False)
        self._recorder = Recorder(RunSettings(patience_secs=math.inf), inbox)

    def carry_out(self, source: str, is_stale: bool, track: Track, result: Replayed) -> None:
        run, recorder, name = self._run, self._recorder, self._child.name
        history = journal_of(self._directory, run, self._rank)
        journal = recorder.open_journal(history, self._rank, len(run.attempts))
        try:
            import_if_needed(journal, history, self._sources, is_stale=is_stale)
            if not journal.end and not self._rank:
                raise LoggingError(f"{self._directory} has no records that can be read")
            if source in journal.history().incomplete:
                raise LoggingError(
                    f"the journal lacks some of what {source!r} took. Without --source, {name!r} "
                    "is filled from what the other children took"
                )
            store = recorder.add(self._child, child_dir(self._directory, self._place, self._rank))
            assert isinstance(store, StoreFollower)
            if source != name:
                self._offer(journal, recorder.pipeline.streams.takers[0], source, track)
            run.children[name], run.format_version = self._place, FORMAT_VERSION
            if not self._rank:
                run.note_journal(*journal.on_disk)
            run.write(self._directory)
            disk.make_dir(store.backend.log_dir)
            recorder.fanout.start(store, run.info(self._directory, rank=self._rank))
            recorder.close("interrupted" if run.status == "running" else run.status)
        finally:
            recorder.stop()
        recorder.health.raise_deferred()
        result.written += store.written
        result.rewritten |= store.set_aside

    def _sources(self) -> list[Source]:
        return list(stored_sources(self._run.children, self._directory, self._rank))

    def _offer(self, journal: JournalWriter, taker: Taker, source: str, track: Track) -> None:
        """Add to the journal the records that the child is to take, and has not taken yet."""
        history = journal.history()

        def due(filler: Filler) -> Iterator[Filled]:
            rows = history.rows(history.start_of(source), taker=source)
            timed = ((shape, self._timed(record)) for shape, record in track(rows))
            return chain(filler.fill(timed), filler.write_reduced(ReducingLane.close))

        wanted = (filled.record for filled in due(Filler(taker)))
        had = shared_beginning(map(self._timed, history.records(taker.name, report)), wanted)
        had = None if taker.name in history.incomplete else had
        filler = Filler(taker)
        rows = filler.rows(islice(due(filler), had, None))
        if had is None:
            journal.add_unannounced(
                chain([note_row(Note(Kind.RESTART, {"child": taker.name}))], rows)
            )
        elif first := list(islice(rows, 1)):
            journal.add_unannounced(chain(first, rows))

    def _timed(self, record: Record) -> Record:
        """`file` keeps no wall times, and others need one."""
        timeless = math.isnan(record.wall_time)
        return record._replace(wall_time=self._run.created) if timeless else record

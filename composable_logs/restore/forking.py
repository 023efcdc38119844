"""Beginning a new run with another's history, up to one of its checkpoints.

The fork's journal gets one segment, whole or not at all. It then stands like that of a run which
was killed just after the checkpoint, and a resume does the rest. The parent is only read.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from composable_logs.bucket.copies import Depth, deepen
from composable_logs.bucket.stand_ins import fetch_if_stand_in
from composable_logs.children.child import Child
from composable_logs.core import disk
from composable_logs.core.errors import ConfigError, LoggingError, OutsidePath, warn
from composable_logs.core.gate import split_stream_key
from composable_logs.core.mark import STEPS, Mark
from composable_logs.core.record import Record
from composable_logs.journal.appended import Originals, Waiting, appended_in, rows_of
from composable_logs.journal.entries import Kind
from composable_logs.journal.history import History, read_note, report
from composable_logs.journal.rows import Row, ShapeCache
from composable_logs.journal.segments import Segments, copy_of
from composable_logs.journal.writer import JournalWriter
from composable_logs.readers.shares import stored_filter
from composable_logs.readers.stored import StoredRun, journal_of
from composable_logs.restore.choice import marked_at
from composable_logs.restore.importing import Import
from composable_logs.restore.lookup import look_up, with_a_checkpoint
from composable_logs.restore.old_journal import OldJournal
from composable_logs.restore.rewind import mark_row
from composable_logs.restore.sources import stored_sources, survey
from composable_logs.run.comparison import compare
from composable_logs.run.job import Job
from composable_logs.run.manifest import FILE_NAME, Manifest
from composable_logs.run.params import learning_rates
from composable_logs.run.settings import RunSettings
from composable_logs.run.site import Site

_COUNTERS = ("epoch", "env_step", "gradient_step")


def parent_for(settings: RunSettings, job: Job, site: Site) -> dict[str, Any] | None:
    """The `parent` of a new run's `run.json`. What would stop the fork is raised now."""
    if not settings.fork_from:
        return None
    directory = site.named("fork_from", settings.fork_from)
    deepen(directory, Depth.RECORDS)
    name, directory = site.name_of(directory), directory.resolve()
    run = Manifest.read(directory)
    mark, is_overwritten = look_up(directory, run, settings.resume_epoch)
    if mark is None:
        raise ConfigError(f"logging.fork_from names {name}, which has no checkpoint")
    _check_file(mark, directory, run, is_overwritten=is_overwritten)
    fetch_if_stand_in(mark.file(directory), directory)
    found = {"id": run.id, "name": directory.name, "path": name}
    place = dict(zip(_COUNTERS, mark.counters, strict=True)) | {"step": mark.step}
    changed = compare(run, job).changed if job.params else {}
    asked = {"asked": settings.resume_epoch, "mark": mark.id, "changed_params": changed}
    more = {"learning_rates": learning_rates(run.params), "stamp": _stamp(mark.file(directory))}
    return {**found, **place, **asked, **more}


def _stamp(file: Path | None) -> list[int] | None:
    """What changes when a checkpoint is written again: its size and its latest time."""
    if file is None or not file.exists():
        return None
    found = [path.stat() for path in (file, *file.rglob("*"))]
    return [sum(one.st_size for one in found), max(one.st_mtime_ns for one in found)]


def _check_file(mark: Mark, directory: Path, run: Manifest, *, is_overwritten: bool) -> None:
    inside = Path(mark.path_in_run or "")
    if inside.is_absolute() or ".." in inside.parts:
        raise OutsidePath(f"a mark of {directory} names {str(inside)!r}, which is outside the run")
    if (file := mark.file(directory)) is None:
        return
    if is_overwritten or not file.exists():
        saved = with_a_checkpoint(StoredRun(directory, run).marks())
        epochs = {m.file(directory): m.epoch for m in saved}
        kept = sorted({epoch for path, epoch in epochs.items() if path and path.exists()})
        raise ConfigError(
            f"the checkpoint of epoch {mark.epoch}, {file}, "
            f"{'has been written over by a later one' if is_overwritten else 'is gone'}. Set "
            f"logging.resume_epoch to one that is kept: {', '.join(map(str, kept[-30:])) or 'none'}"
        )
    if directory.is_relative_to(file.resolve()):
        raise ConfigError(
            f"the checkpoint of epoch {mark.epoch} is {file}, which holds the whole run. A "
            "checkpoint function must return its own file or directory"
        )


def begin_with_parent(
    run_dir: Path,
    parent: dict[str, Any],
    journal: JournalWriter,
    stores: Sequence[Child],
    site: Site,
) -> None:
    """Copy the checkpoint, and then the history of the journal's rank."""
    directory = site.find(parent["path"])
    deepen(directory, Depth.MEDIA)
    is_there = (directory / FILE_NAME).is_file() and Manifest.read(directory).id == parent["id"]
    if not is_there and journal.rank:
        return
    if not is_there:
        raise LoggingError(
            f"{run_dir} was stopped while it copied {parent['path']}, which is now gone"
        )
    with _whole_history(directory, journal.rank, run_dir) as history:
        mark = next((mark for mark in history.marks if mark.id == parent["mark"]), None)
        mark = mark or marked_at(history.marks, tuple(parent[key] for key in _COUNTERS))
        if mark is None and not journal.rank:
            raise LoggingError(
                f"{directory} no longer has the checkpoint of epoch {parent['epoch']}"
            )
        if mark is None:
            return
        if not journal.rank:
            fetch_if_stand_in(mark.file(directory), directory)
        own = (_with_rank_0s_copy if journal.rank else _with_own_file)(mark, directory, run_dir)
        if not journal.rank and _stamp(mark.file(directory)) != parent["stamp"]:
            raise LoggingError(
                f"{mark.file(directory)} has changed since the fork chose it. Delete {run_dir}, "
                "and fork again"
            )
        own = replace(own, stores=_same_stores(Manifest.read(directory), stores))
        journal.add_unannounced(_Inheritance(history, mark, own, directory, journal.rank).rows())


def _same_stores(parent: Manifest, stores: Sequence[Child]) -> tuple[str, ...]:
    """Those that get just what their namesakes took. The others are filled, by their own filter."""
    pairs = ((store, parent.children.get(store.name)) for store in stores)
    return tuple(
        store.name
        for store, theirs in pairs
        if theirs and theirs["kind"] == store.backend.kind and stored_filter(theirs) == store.filter
    )


@contextmanager
def _whole_history(directory: Path, rank: int, scratch_in: Path) -> Iterator[History]:
    """A parent that is damaged or in format 1 is imported into a temporary directory."""
    run = Manifest.read(directory)
    history = journal_of(directory, run, rank)
    has_journal = bool(history.written) and run.format_version > 1
    if has_journal and not (damage := history.first_damage()):
        yield history
        return
    if has_journal:
        warn(f"{damage}. The fork takes that part from the backends' files, as far as they have it")
    survey(sources := list(stored_sources(run.children, directory, rank)), has_journal=has_journal)
    old = OldJournal(history if has_journal else History(history.dir, []))
    with TemporaryDirectory(prefix=".parent-", dir=scratch_in) as scratch:
        rows = Import(sources, old, Originals(history.dir)).rows()
        Segments(History(Path(scratch), []), rank, 0).add_at_once(rows, None, lambda: None)
        yield History.read(Path(scratch), rank)


def _with_own_file(mark: Mark, directory: Path, run_dir: Path) -> Mark:
    """A copy, not a link: a trainer that writes a file in place would change both runs."""
    if (file := mark.file(directory)) is None:
        return mark
    inside = _place_of_copy(mark, file)
    disk.make_dir((copy := run_dir / inside).parent)
    try:
        if file.is_dir():
            shutil.copytree(file, copy, dirs_exist_ok=True, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(file, copy)
    except OSError as error:
        raise LoggingError(f"the checkpoint {file} cannot be copied: {error}") from error
    for path in (*copy.rglob("*"), copy, copy.parent):
        disk.sync(path)
    return mark.at(str(copy), inside)


def _with_rank_0s_copy(mark: Mark, directory: Path, run_dir: Path) -> Mark:
    """Rank 0 has copied a checkpoint that the ranks share, and the parent may delete its own."""
    shared = {one.path for one in StoredRun(directory, Manifest.read(directory)).marks()}
    if (file := mark.file(directory)) is None or mark.path not in shared:
        return mark
    inside = _place_of_copy(mark, file)
    return mark.at(str(run_dir / inside), inside)


def _place_of_copy(mark: Mark, file: Path) -> str:
    return mark.path_in_run or os.path.join("checkpoints", file.name)


class _Inheritance:
    """What a fork takes of its parent's journal. `own` is `mark` as it is for the fork."""

    def __init__(self, history: History, mark: Mark, own: Mark, directory: Path, rank: int) -> None:
        self._history, self._mark, self._own = history, mark, own
        self._directory, self._rank = directory, rank
        self._kept = history.mark_numbers[mark.id]

    def rows(self) -> Iterator[Row]:
        history, mark, shapes = self._history, self._mark, ShapeCache()
        for entry in history.between(0, self._kept):
            if entry.head.kind == Kind.MARK:
                meta, changed = read_note(entry)
                yield mark_row(self._as_inherited(Mark.from_json(meta)), changed)
            elif entry.head.kind in (Kind.BLOCK, Kind.LATE_BLOCK, Kind.RESTART):
                yield copy_of(entry, report)
        for shape, record in history.late_for(mark):
            yield shapes.row(record, shape.gate, {}, late=True, as_of=shape.as_of)
        yield from rows_of(self._appended(), lambda _: {})

    def _as_inherited(self, mark: Mark) -> Mark:
        """No child of the fork has voted for it. Older checkpoints stay the parent's."""
        file, own = mark.file(self._directory), self._own
        mark = replace(mark, voters=(), stores=tuple(n for n in mark.stores if n in own.stores))
        if mark.path == self._mark.path:
            return mark.at(own.path, own.path_in_run)
        return mark.at(str(file) if file else None, None)

    def _appended(self) -> Iterator[Record]:
        """Those that are about steps up to the checkpoint."""
        history, mark, unplaced = self._history, self._mark, set()
        reached: dict[tuple[str, ...], int] = {}
        for key, (top, _) in history.gates_at(self._kept).get(STEPS, {}).items():
            stream = split_stream_key(key)[:2]
            reached[stream] = max(top, reached.get(stream, top))
        waiting = [] if self._rank else Waiting(history).new_records()
        for record in (*appended_in(history), *waiting):
            limits = [n for n in (mark.counter(record.axis), reached.get(record[:2])) if n]
            if not limits:
                unplaced.add(record.scope)
            elif record.step <= max(limits):
                yield record
        if unplaced:
            warn(
                f"what was appended to {', '.join(map(repr, sorted(unplaced)))} stays with the "
                "parent, as it cannot be told which of its steps come before the checkpoint"
            )

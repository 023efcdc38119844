"""A run's directory, opened for reading: from its journal, or from a backend's own files."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from composable_logs.bucket.copies import is_a_copy
from composable_logs.core.backend import EXACT
from composable_logs.core.errors import LoggingError, suggest, warn
from composable_logs.core.mark import Mark
from composable_logs.core.media import Image
from composable_logs.core.record import Record
from composable_logs.core.series import Series, Wanted
from composable_logs.formats.cursors import LATE_WRITE, CursorFile, falls_short
from composable_logs.journal import history as journals
from composable_logs.journal.absence import as_left, last_attempt
from composable_logs.journal.appended import Waiting, rows_of
from composable_logs.journal.blocks import OnDamage
from composable_logs.journal.chain import Known
from composable_logs.journal.entries import Damage, Kind
from composable_logs.journal.history import History, refuse, report
from composable_logs.journal.rows import ANYONE
from composable_logs.journal.samples import is_sampled
from composable_logs.journal.segments import with_rows
from composable_logs.journal.series import series_of
from composable_logs.readers.base import Reader
from composable_logs.readers.jsonl import SpoolReader
from composable_logs.readers.kinds import reader_of, readers_in
from composable_logs.readers.shares import StoredShares
from composable_logs.run.manifest import FILE_NAME, Manifest

#: The source that is every record which some child took unreduced.
JOURNAL = "journal"


def journal_of(directory: Path, run: Manifest, rank: int) -> History:
    """A rank's journal. That of rank 0 is checked against what `run.json` knows of it."""
    known = Known() if rank else Known(run.journal_end, run.journal_segments)
    history = History.read(directory / journals.DIR_NAME, rank, known)
    if history.strays:
        warn(
            f"{history.dir} also has segments of another run, or of another copy of this one. "
            f"They are left out, and can be moved away: {', '.join(p.name for p in history.strays)}"
        )
    return history


class StoredRun:
    """What one rank has stored. With no manifest, it is the directory of a backend that was alone.

    With `attempt`, it is the run as it stood when that attempt ended.
    """

    def __init__(
        self, directory: Path, run: Manifest | None, rank: int = 0, attempt: int | None = None
    ) -> None:
        self.dir, self._run, self._rank, self._attempt = directory, run, rank, attempt
        if run is None and not directory.is_dir():
            raise LoggingError(f"{directory} is not a directory")
        self._children = run.children if run else {}
        found = {n: reader_of(directory, child, rank) for n, child in self._children.items()}
        self.readers: dict[str, Reader] = (
            {n: reader for n, reader in found.items() if reader} if run else readers_in(directory)
        )

    @classmethod
    def open(cls, directory: Path) -> "StoredRun":
        is_run = (directory / FILE_NAME).is_file()
        return cls(directory, Manifest.read(directory) if is_run else None)

    @cached_property
    def as_written(self) -> History:
        """The rank's journal over all attempts, with nothing added to it or left out."""
        assert self._run is not None
        return journal_of(self.dir, self._run, self._rank)

    @cached_property
    def history(self) -> History | None:
        """None if there is no journal: it is lost or still empty, or the run is in format 1."""
        run = self._run
        if run is None or run.format_version < 2:
            return None
        history = self.as_written
        if self._rank:
            return self._of_a_further_rank(history, run) if history.written else None
        if not history.written and not self._is_new():
            return None
        if self._attempt is None or self._attempt == len(run.attempts):
            # After the journal, so that a record which is being copied into it is not missed.
            if waiting := Waiting(history).new_records():
                history = with_rows(history, rows_of(waiting, StoredShares(run.children)))
            return history if history.written else None
        return self._at_attempt(history, self._attempt) if history.written else None

    def _of_a_further_rank(self, history: History, run: Manifest) -> History | None:
        attempt = self._attempt or len(run.attempts)
        own = self._at_attempt(history, attempt) if self._attempt else history
        if own is None or last_attempt(own) >= attempt:
            return own
        return as_left(own, journal_of(self.dir, run, 0), attempt)

    @staticmethod
    def _at_attempt(history: History, attempt: int) -> History | None:
        earlier = [entry.number for entry in history.written if entry.head.attempt <= attempt]
        imports = [entry for entry in history.written if entry.head.kind == Kind.IMPORT]
        if not earlier and imports:  # the journal begins later
            return None
        return history.until(max(earlier, default=0))

    @cached_property
    def sources(self) -> list[str]:
        """The children whose records can be read, with the one that is read by default first."""
        if self._run is None:
            return list(self.readers)
        return sorted(self._readable(), key=self._worth, reverse=True)

    def _readable(self) -> list[str]:
        """The built-in stores, and a user's own if there is a journal to read them from."""
        own = [
            n for n, child in self._children.items() if child.get("store") and n not in self.readers
        ]
        return [*self.readers, *(own if self._run and self._run.format_version > 1 else ())]

    def _worth(self, name: str) -> tuple[Any, ...]:
        child, reader = self._children[name], self.readers.get(name)
        is_there = reader is not None and reader.dir.is_dir()
        exactness = reader.exactness if reader else -1
        current = child["current"]
        if self._attempt is not None and self._run is not None:
            began = [a["children"] for a in self._run.attempts[: self._attempt] if "children" in a]
            current = name in began[-1] if began else current
        current = current and not (self.history and name in self.history.incomplete)
        current = current and name not in self._cut
        exact, full = exactness >= EXACT, not child.get("thinned", False)
        return is_there or bool(self.history), current, exact, exact and full, is_there, exactness

    @cached_property
    def _cut(self) -> set[str]:
        """If the journal is lost: the children whose files have less than at their last cursor."""
        if self._run is None or not self._run.journal_end or self.history:
            return set()
        return {name for name, reader in self.readers.items() if _is_cut(reader)}

    def default_source(self, *, with_images: bool = False) -> str | None:
        names = self.sources or [JOURNAL] * bool(self.history)
        holders = (n for n in names if n not in self.readers or Image in self.readers[n].holds)
        return next(holders if with_images else iter(()), next(iter(names), None))

    def named(self, source: str) -> str:
        """The child that a name or a kind stands for."""
        return self.all_named(source)[0]

    def all_named(self, source: str) -> list[str]:
        known = [*self.sources, *[JOURNAL] * (self._run is not None)]
        names = [source] * (source in known) + [n for n in self.sources if self._kind(n) == source]
        if not names:
            raise LoggingError(f"{self.dir} has no source {source!r}. {suggest(source, known)}")
        return list(dict.fromkeys(names))

    def _kind(self, name: str) -> str:
        return str(self._children[name]["kind"]) if self._run else name

    # Reading

    def series(self, name: str, wanted: Wanted = None, *, own_files: bool = False) -> list[Series]:
        """What a child took, from the journal unless its own files are asked for."""
        return [one for one in self._taken(name, wanted, own_files) if not is_sampled(one)]

    def _taken(self, name: str, wanted: Wanted, own_files: bool) -> list[Series]:
        reader = self._files_of(name)
        has_files = reader is not None and (type(reader) is not SpoolReader or reader.files())
        if name == JOURNAL and name not in self._children:
            return series_of(self._journal(), ANYONE, refuse, wanted, unreduced=True)
        if reader and ((own_files and has_files and self._attempt is None) or self.history is None):
            if self._attempt is not None and self._run and self._attempt < len(self._run.attempts):
                self._journal()
            if not reader.dir.is_dir() and not self._rank:
                raise LoggingError(f"{reader.dir}, where {name!r} wrote, is gone")
            if name in self._cut:
                warn(f"{reader.dir} has lost some records, and the run's journal is gone too")
            if (reader.dir / LATE_WRITE).exists():
                warn(
                    f"a job that had hung or was taken for dead has written into {reader.dir}. "
                    "Read the run with no source, or resume it, which writes those files anew"
                )
            return reader.series(wanted)
        if name in self._journal().incomplete:
            warn(f"some of what {name!r} took was lost with a part of {self._journal().dir}")
        damage: list[Damage] = []
        found = self._from_journal(name, damage.append, wanted)
        if damage:
            return self._mended(name, found, damage[0], wanted)
        if self._kind(name) in ("csv", "pandas"):  # as their files give them
            found.sort(key=lambda series: series.scope)
        return [s for s in found if self._kind(name) != "file" or s.values.dtype != object]

    def _files_of(self, name: str) -> Reader | None:
        """The copy of a run in a bucket has no backend's files."""
        return None if is_a_copy(self.dir) else self.readers.get(name)

    def _from_journal(self, taker: str, on_damage: OnDamage, wanted: Wanted) -> list[Series]:
        return series_of(self._journal(), taker, on_damage, wanted)

    def _mended(
        self, name: str, left: list[Series], damage: Damage, wanted: Wanted
    ) -> list[Series]:
        """A child's own files, in place of a journal that has lost some of what they hold."""
        if (reader := self._files_of(name)) and self._attempt is None:
            try:
                own = reader.series(wanted)
            except (LoggingError, OSError):
                own = []
            if own and _points(own) >= _points(left):
                warn(f"{damage}. The records are read from the files of {name!r}")
                return own
        warn(f"{damage}, and {name!r} has no whole copy. What it held is left out")
        return left

    def records(self, name: str) -> Iterator[Record]:
        history = self.history
        if (reader := self._files_of(name)) and (history is None or history.first_damage()):
            taken = reader.read()
        else:
            taken = self._journal().records(name if name in self._children else ANYONE, report)
        return (record for record in taken if not is_sampled(record))

    def marks(self) -> list[Mark]:
        if self.history:
            return self.history.marks
        names = (name for name in self.sources if name in self.readers)
        files = (CursorFile(self.readers[name].dir, self._kind(name)) for name in names)
        return next(filter(None, (file.read().marks() for file in files)), [])

    def _is_new(self) -> bool:
        """Whether its job has written nothing yet, as against a journal that is lost."""
        run = self._run
        is_unwritten = run is not None and run.format_version > 1 and not run.journal_end
        return is_unwritten and not any(reader.files() for reader in self.readers.values())

    def _journal(self) -> History:
        if self.history is None and self._is_new():
            return History(self.dir / journals.DIR_NAME, [])
        if self.history is None:
            raise LoggingError(
                f"{self.dir / journals.DIR_NAME} has nothing for this: the run is in format 1, or "
                "its journal was lost. Read it by a built-in backend's name, with no attempt. A "
                "resume makes the journal from the backends"
            )
        return self.history


def _is_cut(reader: Reader) -> bool:
    cursors = CursorFile(reader.dir, reader.kind).read().cursors
    try:
        return falls_short(cursors, reader.position())
    except (LoggingError, OSError):
        return True


def _points(found: list[Series]) -> int:
    return sum(len(series.steps) for series in found)

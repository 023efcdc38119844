"""The runs under some roots, kept up to date at the cost of what has changed."""

import os
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

from composable_logs.analysis.aliases import Aliases
from composable_logs.analysis.entry import Entry, sortable
from composable_logs.analysis.index import Listing, settle
from composable_logs.analysis.places import Places
from composable_logs.analysis.selecting import matching
from composable_logs.core.confinement import is_within, outside
from composable_logs.core.errors import LoggingError, collecting, few
from composable_logs.external.finding import passed_over
from composable_logs.external.patterns import Patterns
from composable_logs.external.run import ExternalRun
from composable_logs.journal.history import DIR_NAME
from composable_logs.run.manifest import FILE_NAME
from composable_logs.run.tags import FILE_NAME as TAGS_FILE

#: After a look, it rests so many times as long, so that a large sweep cannot keep a core busy.
_REST = 2


@dataclass
class _Seen:
    """What was found at a path: its files' sizes and times, and its runs or else an error."""

    description: Hashable
    records: Hashable
    entries: list[Entry] = field(default_factory=list)
    error: str | None = None
    notes: list[str] = field(default_factory=list)


class Catalog:
    """A listing that `refresh` brings up to date. Each look that finds a change is a `tick`."""

    def __init__(
        self,
        roots: Sequence[Path],
        aliases: Aliases,
        pattern: Sequence[str],
        where: Sequence[str],
        troubles: Callable[[], list[str]] = list,
    ) -> None:
        """`troubles` gives further notes, from whatever keeps the roots up to date."""
        self.roots = roots
        self.listing = Listing(aliases)
        #: Warnings, and why there are no runs if there are none.
        self.notes: list[str] = []
        self.tick = 0
        #: The tick at which runs came or went, or their params changed.
        self.listed_at = 0
        #: The tick at which anything last changed at each run's path.
        self.changed_at: dict[Path, int] = {}
        self._patterns, self._where, self._troubles = Patterns(pattern), where, troubles
        self._seen: dict[Path, _Seen] = {}
        self._missing: list[str] = []
        self._rests_until = 0.0

    def refresh(self) -> None:
        if (began := time.monotonic()) < self._rests_until:
            return
        places, missing = self._find()
        seen = {path: self._look(places, path) for path in (*places.ours, *places.others)}
        changed = {path: now for path, now in seen.items() if now is not self._seen.get(path)}
        is_new = missing != self._missing or seen.keys() != self._seen.keys() or not self.tick
        is_new = is_new or not all(self._is_alike(self._seen[p], now) for p, now in changed.items())
        if changed or is_new:
            tick, self._seen, self._missing = self.tick + 1, seen, missing
            if is_new:
                self._list(places)
                self.listed_at = tick
            else:
                self._update(changed)
            self.changed_at = {p: tick if p in changed else self.changed_at[p] for p in seen}
            self.tick = tick
        now = time.monotonic()
        self._rests_until = now + min(_REST * (now - began), 0.5 if is_new else 5)

    def _find(self) -> tuple[Places, list[str]]:
        """A root may not be there yet, as the viewer can be started before the first job."""
        missing = [f"{root} does not exist" for root in self.roots if not root.exists()]
        missing += self._troubles()
        for _ in range(2):  # a run may be deleted during the walk
            try:
                with collecting() as notes:
                    places = Places.under(self.roots, may_be_empty=True)
                return places, [*missing, *notes, *self._passed_over(places)]
            except (LoggingError, OSError) as error:
                trouble = str(error)
        return Places({}, {}, self.roots[0]), [*missing, trouble]

    def _passed_over(self, places: Places) -> list[str]:
        """A note on the CSV files that are not read, as happens once a root has a run of ours."""
        taken = {*places.ours, *places.others}
        names = [places.name_of(path) for root in self.roots for path in passed_over(root, taken)]
        rule = "A CSV file needs a column such as step, and among runs of this library it must be"
        return [f"not read as runs: {few(names)}. {rule} given as a root"] if names else []

    def _look(self, places: Places, path: Path) -> _Seen:
        """What is at a path now. It is the same object as before if nothing has changed."""
        before = self._seen.get(path)
        description: Hashable
        if path in places.ours:
            description = _stamp(f"{path}/{FILE_NAME}"), _stamp(f"{path}/{TAGS_FILE}")
            records = _stamps_in(f"{path}/{DIR_NAME}", deep=True)
        else:
            description = records = _stamps_in(str(path), deep=False) or (_stamp(str(path)),)
        if before and before.description == description and not _has_other_status(before):
            return before if before.records == records else replace(before, records=records)
        with collecting() as notes:
            try:
                if not is_within(path):
                    raise outside(path)
                found = places.entries_at(path, self._patterns)
            except (LoggingError, OSError) as error:
                return _Seen(description, records, error=str(error))
        return _Seen(description, records, found, notes=notes)

    def _is_alike(self, before: _Seen, now: _Seen) -> bool:
        """Whether the listing can stay, with only the runs' states put in."""

        def facts(entry: Entry) -> Hashable:
            run = entry.origin
            if isinstance(run, ExternalRun):  # the runs in one file hold its rows
                return (
                    sortable(entry.params),
                    *run.sources,
                    id(run) if entry.path.is_file() else None,
                )
            return sortable(entry.params), run.id, self._where and (entry.status, *entry.tags)

        is_same = (before.error, before.notes) == (now.error, now.notes)
        return is_same and [*map(facts, before.entries)] == [*map(facts, now.entries)]

    def _update(self, changed: dict[Path, _Seen]) -> None:
        for entry in self.listing.entries:
            if entry.manifest and entry.path in changed:
                (now,) = changed[entry.path].entries
                entry.origin, entry.status, entry.tags = now.origin, now.status, now.tags
                entry.last_step, entry.axis = now.last_step, now.axis

    def _list(self, places: Places) -> None:
        listing = Listing(self.listing.aliases)
        for path, seen in self._seen.items():
            listing.entries += map(_own_copy, seen.entries)
            listing.damaged |= {places.name_of(path): seen.error} if seen.error else {}
        with collecting() as notes:
            try:
                if listing.entries:
                    settle(listing, self._patterns)
                    listing.entries = matching(listing.entries, self._where)
            except LoggingError as error:
                listing.entries = []
                notes.append(str(error))
        own = (note for seen in self._seen.values() for note in seen.notes)
        self.notes = list(dict.fromkeys([*self._missing, *own, *notes]))
        self.listing = listing


def _own_copy(entry: Entry) -> Entry:
    """A copy for `settle` to change."""
    origin = entry.origin if entry.manifest else copy(entry.origin)
    return replace(entry, origin=origin, params=dict(entry.params), choices=set(entry.choices))


def _has_other_status(seen: _Seen) -> bool:
    """Whether a job has died or come back, which changes none of the files that are watched."""
    for entry in seen.entries:
        if (run := entry.manifest) and run.status == "running":
            with suppress(LoggingError):
                return run.true_status(entry.path) != entry.status
            return True
    return False


def _stamp(path: str) -> Hashable:
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return facts.st_size, facts.st_mtime_ns, facts.st_ino


def _stamps_in(directory: str, *, deep: bool) -> tuple[Hashable, ...]:
    """The sizes and times of a directory's files. Media are skipped, as a segment changes too."""
    found: list[Hashable] = []
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                found.append((entry.name, _stamp(entry.path)))
            elif deep and entry.name != "media":
                found.append(_stamps_in(entry.path, deep=True))
    return tuple(found)

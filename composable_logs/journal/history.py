"""Reading a journal: which of its entries still count, and the marks among them."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from composable_logs.core.errors import warn
from composable_logs.core.mark import GateState, Mark, apply_changes
from composable_logs.core.record import Record
from composable_logs.journal import blocks, entries
from composable_logs.journal.blocks import OnDamage
from composable_logs.journal.chain import Known, chain_in
from composable_logs.journal.entries import BLOCKS, Damage, Entry, Kind, Scans
from composable_logs.journal.rows import Shape

DIR_NAME = "journal"
NOTHING_KNOWN = Known()
_number = attrgetter("number")


def refuse(damage: Damage) -> None:
    raise damage


def report(damage: Damage) -> None:
    warn(f"{damage}. What it held is left out")


class Scanner:
    """Finds a rank's entries in the order written, and later those that have been added."""

    def __init__(
        self, directory: Path, rank: int, known: Known = NOTHING_KNOWN, scans: Scans | None = None
    ) -> None:
        self._directory, self._rank, self._known = directory, rank, known
        self._scan = scans.of if scans else entries.scan
        self._offsets: dict[Path, int] = {}
        self._number = 0
        #: The segments that are of another run, or of another copy of this one.
        self.strays: list[Path] = []

    @property
    def tokens(self) -> list[str]:
        """Of the journal's segments so far, also those that are gone."""
        return list(dict.fromkeys([*self._known.tokens, *map(entries.token_of, self._offsets)]))

    def new_entries(self) -> list[Entry]:
        found: list[Entry] = []
        paths, self.strays = chain_in(self._directory, self._rank, self._known.tokens)
        current, listed = next(reversed(self._offsets), None), set(self._known.tokens)
        for path in paths[paths.index(current) if current in paths else 0 :]:
            new = self._scan(path, offset := self._offsets.get(path, 0))
            # A segment begins inside the one before it if a write failed and was made again, or
            # if it was written in a copy that had been taken while the run went on.
            if new and not offset:
                first = new[0].number
                if first <= self._known.end and entries.token_of(path) not in listed:
                    self.strays += paths[paths.index(path) :]
                    break
                while found and found[-1].number >= first:
                    self._number = found.pop().number - 1
            self._offsets[path] = new[-1].end if new else offset
            for entry in new:
                if entry.number > self._number:
                    self._number = entry.number
                    found.append(entry)
        return found


class History:
    """A rank's journal at one moment: the entries that no rewind has abandoned."""

    def __init__(self, directory: Path, written: list[Entry], at_least: int = 0) -> None:
        """`at_least` is a number that the journal is known to have reached."""
        self.dir = directory
        #: Every entry, the abandoned ones too.
        self.written = written
        #: Set by `read`, as the `Scanner` has them.
        self.tokens: list[str] = []
        self.strays: list[Path] = []
        self.entries: list[Entry] = []
        #: The number of the last entry; and of the latest rewind, with the last entry that it kept.
        self.end = self.rewind = self.kept = 0
        last = None
        for entry in written:
            self._add(entry, last)
            last = entry
        if at_least > self.end:
            place = (last.path, last.end) if last else (directory, 0)
            self.entries.append(entries.missing(self.end + 1, *place))
            self.end = at_least

    @classmethod
    def read(
        cls,
        directory: Path,
        rank: int = 0,
        known: Known = NOTHING_KNOWN,
        scans: Scans | None = None,
    ) -> "History":
        scanner = Scanner(directory, rank, known, scans)
        history = cls(directory, scanner.new_entries(), known.end)
        history.tokens, history.strays = scanner.tokens, scanner.strays
        return history

    def until(self, number: int, at_least: int = 0) -> "History":
        """The journal as it stood when an entry had just been written."""
        written = self.written[: bisect_right(self.written, number, key=_number)]
        return History(self.dir, written, at_least)

    def _add(self, entry: Entry, before: Entry | None) -> None:
        head = entry.head
        if head.number > self.end + 1:
            place = (before.path, before.end) if before else (entry.path, 0)
            self.entries.append(entries.missing(self.end + 1, *place))
        if head.rewind != self.rewind:
            self.rewind, self.kept = head.rewind, head.kept
            del self.entries[bisect_right(self.entries, head.kept, key=_number) :]
            if head.number > head.rewind + 1:
                self.entries.append(entries.missing(head.rewind + 1, entry.path, 0))
        self.entries.append(entry)
        self.end = head.number

    def between(self, after: int = 0, until: int | None = None) -> list[Entry]:
        start = bisect_right(self.entries, after, key=_number)
        stop = None if until is None else bisect_right(self.entries, until, key=_number)
        return self.entries[start:stop]

    def written_entry(self, number: int) -> Entry | None:
        place = bisect_right(self.written, number, key=_number) - 1
        return self.written[place] if place >= 0 and self.written[place].number == number else None

    def number_of(self, mark: Mark | None, entry: tuple[int, str] | None) -> int | None:
        """For a mark, or an entry's number and token: the number, if it is of this journal."""
        if mark is not None or entry is None:
            return self.mark_numbers.get(mark.id) if mark else None
        found = self.written_entry(entry[0])
        return entry[0] if found and entries.token_of(found.path) == entry[1] else None

    def first_damage(self) -> Damage | None:
        """Checks every entry that counts."""
        try:
            for entry in self.entries:
                entry.read()
        except Damage as damage:
            return damage
        return None

    # Marks

    @cached_property
    def marks(self) -> list[Mark]:
        """Oldest first."""
        found: list[Mark] = []
        for entry, meta in _notes(self.entries, Kind.MARK, Kind.EXCUSE):
            if entry.head.kind == Kind.MARK:
                found.append(Mark.from_json(meta))
                continue
            for i in (i for i in range(len(found)) if found[i].id == meta["mark"]):
                voters = (name for name in found[i].voters if name not in meta["children"])
                found[i] = replace(found[i], voters=tuple(voters))
        return found

    @cached_property
    def mark_numbers(self) -> dict[str, int]:
        """The entry of each mark by its id, of abandoned marks too."""
        return {meta["id"]: entry.number for entry, meta in _notes(self.written, Kind.MARK)}

    def gates_at(self, number: int) -> GateState:
        """Each mark stores only what has changed since the one before."""
        state: GateState = {}
        for entry in self.between(0, number):
            if entry.head.kind == Kind.MARK:
                apply_changes(state, read_note(entry)[1])
        return state

    def notes(self, kind: Kind) -> Iterator[tuple[Entry, dict[str, Any]]]:
        return _notes(self.entries, kind)

    # Records

    def start_of(self, taker: str) -> int:
        """The entry after which a child's records begin."""
        return self.restarts.get(taker, 0)

    @cached_property
    def restarts(self) -> dict[str, int]:
        return {meta["child"]: entry.number for entry, meta in self.notes(Kind.RESTART)}

    @cached_property
    def incomplete(self) -> set[str]:
        """The stores that an import left with a hole, until a rewind or a restart fills them."""
        return {
            name
            for entry, meta in self.notes(Kind.IMPORT)
            for name in meta.get("incomplete", ())
            if self.start_of(name) < entry.number
        }

    @cached_property
    def unread(self) -> set[str]:
        """The users' own stores that the last import could not read, as they were not selected."""
        imports = [meta for _, meta in _notes(self.written, Kind.IMPORT)]
        return set(imports[-1].get("unread", ()) if imports else ())

    def records(self, taker: str, on_damage: OnDamage, after: int = 0) -> Iterator[Record]:
        """What a child took, in order."""
        for entry in with_records(self.between(max(after, self.start_of(taker)))):
            yield from blocks.taken_by(taker, blocks.tables_in(entry, on_damage), on_damage)

    def rows(
        self,
        after: int = 0,
        until: int | None = None,
        taker: str | None = None,
        on_damage: OnDamage = report,
    ) -> Iterator[tuple[Shape, Record]]:
        """Whole rows, or what one child took of them."""
        for entry in with_records(self.between(after, until)):
            yield from blocks.shaped(blocks.tables_in(entry, on_damage), on_damage, taker)

    def late_rows(self, after: int, until: int | None = None) -> Iterator[tuple[Shape, Record]]:
        """The calls that came late for some mark, also those that a rewind has since logged again.

        The second copy is never flagged as late, so each call is found once.
        """
        for entry in self.written[bisect_right(self.written, after, key=_number) :]:
            if entry.head.kind == Kind.LATE_BLOCK and (until is None or entry.number <= until):
                late = [table for table in blocks.tables_in(entry, report) if table.shape.late]
                yield from blocks.shaped(late, report)

    def late_for(self, mark: Mark) -> Iterator[tuple[Shape, Record]]:
        """The calls that came after one of its marks, and yet belong to that checkpoint."""
        for shape, record in self.late_rows(self.mark_numbers[mark.id]):
            if mark.covers(shape.axis, shape.trainer_step(record.step)):
                yield shape, record


def with_records(found: Iterable[Entry]) -> Iterator[Entry]:
    """The blocks, and the gaps where blocks may have been."""
    return (entry for entry in found if entry.head.kind in (*BLOCKS, Kind.MISSING))


def read_note(entry: Entry) -> tuple[dict[str, Any], dict[str, Any]]:
    meta, body = entry.read()
    try:
        return json.loads(bytes(meta)), json.loads(bytes(body) or b"{}")
    except ValueError as error:
        raise Damage(f"{entry.path} has an entry that makes no sense: {error}") from error


def _notes(found: Iterable[Entry], *kinds: Kind) -> Iterator[tuple[Entry, dict[str, Any]]]:
    """The JSON parts of the entries of some kinds that can be read."""
    for entry in found:
        if entry.head.kind in kinds:
            try:
                yield entry, json.loads(bytes(entry.read()[0]))
            except Damage:
                continue

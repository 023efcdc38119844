"""`.<kind>-marks`: the marks that a store holds, and how much it had stored at each."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from composable_logs.core import codec, disk
from composable_logs.core.errors import FilesChanged
from composable_logs.core.mark import NAMES, STEPS, GateState, Mark, Position, gates_of
from composable_logs.core.record import Record

#: An empty file in a store's directory: a job that no longer had the run has written there.
LATE_WRITE = ".late-write"


@dataclass
class Cursor:
    """A point in the journal that a store has reached: a mark, or else an entry."""

    mark: Mark | None = None
    #: The entry's number, and the token of its segment.
    entry: tuple[int, str] | None = None
    #: The counts of the store's position that differ from those at the cursor before.
    moved: Position = field(default_factory=dict)
    #: The same for its gates. They are needed only if the journal is lost.
    gates: dict[str, Any] = field(default_factory=dict)


@dataclass
class Format1Mark:
    """What else format 1 kept with each mark, in every store."""

    mark: Mark
    #: The state of the streams, and the gates of all children.
    state: GateState
    #: The calls that came after the mark and belong to it, each with its gate.
    late: list[tuple[Record, str | None]] = field(default_factory=list)


@dataclass
class Cursors:
    """All that a store's file of marks says."""

    cursors: list[Cursor] = field(default_factory=list)
    #: The id of a mark that counts as held while the store is still being written again up to it.
    vouched: str | None = None
    format_1: list[Format1Mark] = field(default_factory=list)
    #: Whether a whole line made no sense, so that the ones after it were not read.
    is_damaged: bool = False

    def marks(self) -> list[Mark]:
        found = [old.mark for old in self.format_1]
        return found or [cursor.mark for cursor in self.cursors if cursor.mark]

    @cached_property
    def mark_ids(self) -> set[str]:
        return {*(mark.id for mark in self.marks()), *filter(None, [self.vouched])}


class CursorFile:
    """A store's file of marks. It is read as far as it makes sense."""

    def __init__(self, directory: Path, kind: str) -> None:
        self.path = directory / f".{kind or 'store'}-marks"
        self._lines = disk.JsonLines(self.path)
        #: As it was left. A cursor says only what has moved, so it is wrong without those before.
        self._size: int | None = None

    def read(self) -> Cursors:
        parser = _Parser()
        try:
            for line in self._lines.documents():
                parser.add(line)
        except FileNotFoundError:
            pass
        except (ValueError, KeyError, TypeError, AttributeError):
            parser.found.is_damaged = True
        return parser.found

    def add(self, cursor: Cursor, *, sync: bool) -> None:
        added = self._lines.add(_line(cursor), self._size)
        if self._size is not None:
            self._size += added
        if sync:
            self._lines.sync()

    def replace(self, cursors: Iterable[Cursor], vouched: str | None) -> None:
        lines = [{"vouched": vouched}] * bool(vouched) + [_line(cursor) for cursor in cursors]
        self._size = self._lines.replace(lines) if lines or self.path.exists() else 0

    def check(self) -> None:
        """Raise `FilesChanged` if it is not as `replace` and `add` have left it."""
        if self._size not in (None, disk.size_of(self.path)):
            raise FilesChanged.at(self.path)


def moved(before: Position, after: Position) -> Position:
    gone = {key: 0 for key, count in before.items() if count and key not in after}
    return {key: count for key, count in after.items() if before.get(key, 0) != count} | gone


def with_positions(cursors: Iterable[Cursor]) -> Iterator[tuple[Cursor, Position]]:
    """Each cursor with the store's whole position there. It is one dict, changed as they go."""
    position: Position = {}
    for cursor in cursors:
        position.update(cursor.moved)
        yield cursor, position


def held(cursors: Iterable[Cursor], position: Mapping[str, int]) -> Iterator[bool]:
    """For each cursor, whether a store at `position` has at least as much as it had there."""
    short: set[str] = set()
    for cursor in cursors:
        for key, count in cursor.moved.items():
            (short.add if position.get(key, 0) < count else short.discard)(key)
        yield not short


def falls_short(cursors: Iterable[Cursor], position: Mapping[str, int]) -> bool:
    """Whether a store at `position` has less than it had at its last cursor."""
    is_held = list(held(cursors, position))
    return bool(is_held) and not is_held[-1]


def _line(cursor: Cursor) -> dict[str, Any]:
    place = {"at": cursor.mark.facts()} if cursor.mark else {"entry": cursor.entry}
    return {**place, "moved": cursor.moved} | ({"gates": cursor.gates} if cursor.gates else {})


class _Parser:
    """Turns the file's lines, in either format, into `Cursors`."""

    def __init__(self) -> None:
        self.found = Cursors()
        self._position: Position = {}
        self._repeats: Counter[str] = Counter()

    def add(self, line: dict[str, Any]) -> None:
        if "vouched" in line:
            self.found.vouched = str(line["vouched"])
        elif "moved" in line:
            mark = Mark.from_json(line["at"]) if "at" in line else None
            entry = None if mark else (int(line["entry"][0]), str(line["entry"][1]))
            counts = {key: +count for key, count in line["moved"].items()}
            self._add(Cursor(mark, entry, counts, line.get("gates", {})))
        elif "mark" in line:
            self._add_format_1(line["mark"], line["owner"])
        elif self.found.format_1 and self.found.format_1[-1].mark.id.startswith(line["after"]):
            self.found.format_1[-1].late.append((codec.from_json(line["late"]), line["gate"]))

    def _add(self, cursor: Cursor) -> None:
        """Of the cursors that are no mark, only the last is of use."""
        cursors = self.found.cursors
        if cursors and cursors[-1].mark is None:
            cursor.moved = cursors.pop().moved | cursor.moved
        cursors.append(cursor)

    def _add_format_1(self, document: dict[str, Any], owner: str) -> None:
        mark = Mark.from_json(document)
        if document["voters"] is None:  # it was made alone
            repeat, serial = self._repeats[mark.id], len(self.found.format_1) + 1
            self._repeats[mark.id] += 1
            mark = replace(mark, id=Mark.of_counters(mark.counters, repeat).id, serial=serial)
        streams = document["streams"]
        state = {gates_of(child): gates for child, gates in document["gates"].items()}
        state[STEPS] = {key: [stream["top"], stream["last"]] for key, stream in streams.items()}
        state[NAMES] = {key: stream["names"] for key, stream in streams.items()}
        self.found.format_1.append(Format1Mark(mark, state))
        position = document["positions"].get(owner)
        if position is not None and "(short)" not in position:  # it was not away or failing
            gates = document["gates"].get(owner, {})
            self._add(Cursor(mark, None, moved(self._position, position), gates))
            self._position = position

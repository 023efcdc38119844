"""Records that scripts append to a run, which they may do while its job is writing.

Each script has a small journal of its own, in `journal/appended/<its name>/`. Whoever holds the
run's lock copies its records into the run's journal, where a rewind logs them again. A value is
known by its scope, axis, step, wall time and name, so no value is copied twice.
"""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from composable_logs.core.errors import warn
from composable_logs.core.record import NUMBERS, Record, usual_gate
from composable_logs.journal import blocks
from composable_logs.journal.entries import Damage, Entry, Kind
from composable_logs.journal.history import History, Scanner, report
from composable_logs.journal.rows import ANYONE, Columns, Row, ShapeCache

DIR_NAME = "appended"
#: What a script says of itself, in its directory.
SCRIPT_FILE = "script.json"
#: In a script's own journal, it stands for all of the run's stores.
TAKER = "(the run)"

#: For a record, the values that each of the run's stores takes.
Shares: TypeAlias = Callable[[Record], Mapping[str, Columns]]


def script_dirs(journal_dir: Path) -> list[Path]:
    """Oldest first."""
    try:
        return sorted(Path(e.path) for e in os.scandir(journal_dir / DIR_NAME) if e.is_dir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def script_facts(directory: Path) -> dict[str, Any]:
    """Empty if they cannot be read. The records do not need them."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((directory / SCRIPT_FILE).read_bytes()))
    return {}


def appended_in(history: History, after: int = 0) -> Iterator[Record]:
    """The appended records that the run's journal has after an entry."""
    for entry in history.between(after):
        if entry.head.kind == Kind.APPENDED_BLOCK:
            yield from blocks.taken_by(ANYONE, blocks.tables_in(entry, report), report)


def rows_of(records: Iterable[Record], shares: Shares) -> Iterator[Row]:
    shapes = ShapeCache()
    for record in records:
        gate = usual_gate(record.scope, record.axis)
        yield shapes.row(record, gate, {**shares(record), ANYONE: None}, appended=True)


class Waiting:
    """Finds the scripts' records that a journal did not have, and later those that are added."""

    def __init__(self, history: History) -> None:
        self._dir = history.dir
        self._had = {(*r[:4], name) for r in appended_in(history) for name in r.names}
        #: None once a script has ended, and all of it has been read.
        self._scanners: dict[Path, Scanner | None] = {}

    def new_records(self) -> list[Record]:
        found = []
        for directory in script_dirs(self._dir):
            if scanner := self._scanners.setdefault(directory, Scanner(directory, 0)):
                if script_facts(directory).get("ended"):
                    self._scanners[directory] = None
                for record in _records_in(scanner.new_entries):
                    new = {k: v for k, v in record.items() if (*record[:4], k) not in self._had}
                    found += [record.with_items(new)] if new else []
        return found


def _records_in(entries: Callable[[], list[Entry]]) -> Iterator[Record]:
    def on_damage(damage: Damage) -> None:
        warn(f"{damage}. What a script appended there is left out, unless the run had it already")

    try:
        for entry in entries():
            yield from blocks.taken_by(TAKER, blocks.tables_in(entry, on_damage), on_damage)
    except Damage as damage:
        on_damage(damage)


class Originals:
    """Knows the appended records again among those that an import reads from a store's files."""

    def __init__(self, journal_dir: Path) -> None:
        records = Waiting(History(journal_dir, [])).new_records()
        self._moments = {record[:4] for record in records}
        self._times = {
            (*record[:3], *item): record.wall_time
            for record in records
            for item in record.items()
            if type(item[1]) in NUMBERS
        }

    def recognised(self, record: Record) -> Record | None:
        """The record, with its wall time if the store kept none; None if it was not appended."""
        if not self._moments or record[:4] in self._moments:
            return record if self._moments else None
        if not math.isnan(record.wall_time) or type(record.values[0]) not in NUMBERS:
            return None
        wall_time = self._times.get((*record[:3], record.names[0], record.values[0]))
        return None if wall_time is None else record._replace(wall_time=wall_time)

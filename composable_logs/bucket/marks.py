"""Following a journal as it is written, for its marks and for what has yet to be sent."""

from collections.abc import Iterable
from pathlib import Path

from composable_logs.core.mark import Mark
from composable_logs.journal.entries import Entry, Kind
from composable_logs.journal.history import read_note


def mark_in(entry: Entry) -> Mark | None:
    is_a_mark = entry.head.kind == Kind.MARK and entry.is_intact()
    return Mark.from_json(read_note(entry)[0]) if is_a_mark else None


class LiveMarks:
    """The marks among some entries that no rewind has abandoned."""

    def __init__(self) -> None:
        self._marks: list[tuple[int, Mark]] = []
        self._rewind = 0

    def read(self, entries: Iterable[Entry]) -> None:
        """The journal's next entries."""
        for entry in entries:
            if entry.head.rewind != self._rewind:
                self._rewind = entry.head.rewind
                self._marks = [one for one in self._marks if one[0] <= entry.head.kept]
            if mark := mark_in(entry):
                self._marks.append((entry.number, mark))

    def all(self) -> list[Mark]:
        """Oldest first."""
        return [mark for _, mark in self._marks]


def is_on_disk(mark: Mark) -> bool:
    """Whether it named a local checkpoint when it was made."""
    return bool(mark.path_in_run or mark.full_path)


def file_of(mark: Mark, run_dir: Path) -> Path:
    file = mark.file(run_dir)
    assert file is not None
    return file.absolute()

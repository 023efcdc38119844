"""The marks of a journal that is being written, and the checkpoints that they name."""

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

    def read(self, entry: Entry, mark: Mark | None) -> None:
        """Take in the journal's next entry. `mark` is what `mark_in` gives for it."""
        if entry.head.rewind != self._rewind:
            self._rewind = entry.head.rewind
            self._marks = [one for one in self._marks if one[0] <= entry.head.kept]
        if mark:
            self._marks.append((entry.number, mark))

    def all(self) -> list[Mark]:
        """Oldest first."""
        return [mark for _, mark in self._marks]


def is_on_disk(mark: Mark) -> bool:
    """Whether it named a local checkpoint when it was made."""
    return bool(mark.path_in_run or mark.full_path)


def place_of(mark: Mark) -> str:
    """A key for the checkpoint's path, which is equal for two marks that name the same one."""
    return mark.path_in_run or mark.full_path or str(mark.path)


def file_of(mark: Mark, run_dir: Path) -> Path:
    file = mark.file(run_dir)
    assert file is not None
    return file.absolute()

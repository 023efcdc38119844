"""System metrics. They lie beside the segments, in a file for each rank and attempt.

So taking a sample never makes an attempt write, and no rewind abandons one. A child with
`system=true` also gets them as rows of the journal, which nobody else takes.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import orjson

from composable_logs.core import codec, disk
from composable_logs.core.errors import warn
from composable_logs.core.record import Record
from composable_logs.journal import blocks
from composable_logs.journal.entries import Kind
from composable_logs.journal.history import History, report
from composable_logs.journal.rows import Row, ShapeCache

#: A sample's scope and axis. Its step is the whole seconds since the run was created.
STREAM = "system", "run_seconds"
_DIR_NAME = "system"
_NAME = re.compile(r"rank(\d+)-attempt(\d+)\.jsonl")


class SampleFile(NamedTuple):
    """The samples that one rank has taken in one attempt."""

    rank: int
    attempt: int
    path: Path

    @classmethod
    def of(cls, journal_dir: Path, rank: int, attempt: int) -> "SampleFile":
        return cls(rank, attempt, journal_dir / _DIR_NAME / f"rank{rank}-attempt{attempt}.jsonl")

    def add(self, samples: Sequence[Record]) -> None:
        """It makes no directory above the journal's, so a run that was moved does not grow back."""
        for directory in (self.path.parent.parent, self.path.parent):
            directory.mkdir(exist_ok=True)
        disk.append(self.path, b"".join(map(codec.to_line, samples)))

    def read(self) -> Iterator[Record]:
        for number, line in enumerate(disk.lines(self.path), 1):
            try:
                yield codec.from_json(orjson.loads(line))
            except (ValueError, KeyError, TypeError, AttributeError):
                warn(f"{self.path} is damaged in line {number}. That sample is left out")


def sample_files(journal_dir: Path) -> list[SampleFile]:
    names = ((_NAME.fullmatch(path.name), path) for path in journal_dir.glob(f"{_DIR_NAME}/*"))
    return sorted(SampleFile(int(name[1]), int(name[2]), path) for name, path in names if name)


def is_sampled(item: Sequence[object]) -> bool:
    """Whether a record, or a series, is of system metrics."""
    return item[:2] == STREAM


def rows_to_keep(history: History, after: int) -> Iterable[Row]:
    """The rows of samples that a rewind to an entry logs again, as they did happen."""
    shapes = ShapeCache()
    for entry in history.between(after):
        if entry.head.kind == Kind.APPENDED_BLOCK:
            for shape, record in blocks.shaped(blocks.tables_in(entry, report), report):
                if is_sampled(record):
                    yield from shapes.copy(shape, record, shape.takers)

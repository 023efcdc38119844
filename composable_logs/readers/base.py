"""What the readers of all formats share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import ClassVar

from composable_logs.core.errors import LoggingError
from composable_logs.core.mark import Position
from composable_logs.core.record import NUMBERS, Record
from composable_logs.core.series import Series, Wanted, to_series
from composable_logs.formats.labels import Labels

#: In a backend's directory: what rewinds and repairs have set aside.
REWOUND = "rewound"
_MOST_OPEN_FILES = 100


class Reader(ABC):
    """The files of one backend, each a run of frames, such as rows.

    A position is the number of frames in each file. Unlike a byte offset, that still holds after
    a column has been added.
    """

    kind: str
    holds: ClassVar[frozenset[type]] = NUMBERS
    #: Formats with a higher number lose less.
    exactness: ClassVar[int]
    names_are_files = True

    def __init__(self, directory: Path, kind: str | None = None) -> None:
        """`kind` is that of a user's subclass, whose bookkeeping files are named after it."""
        self.dir = directory
        self.kind = type(self).kind if kind is None else kind

    @abstractmethod
    def files(self) -> list[str]:
        """The names of the data files there are, in reading order."""

    @abstractmethod
    def frames(self, name: str) -> Iterator[bytes]:
        """A file's whole frames, as we would have written them."""

    @abstractmethod
    def _decode(self, name: str) -> Iterator[tuple[int, Record]]:
        """A file's records, each with the place of its frame."""

    def names_file(self) -> Path | None:
        """The file that says what the other files' names or tags stand for."""
        return None

    def check_names(self) -> None:
        """Raise if that file is damaged, or names a place outside the directory."""
        if path := self.names_file():
            Labels(path, of_files=self.names_are_files)

    def position(self) -> Position:
        return {name: sum(1 for _ in self.frames(name)) for name in self.files()}

    def read(
        self, since: Position | None = None, until: Position | None = None
    ) -> Iterator[Record]:
        """The records between two positions, or all."""
        if since is None and until is None:
            numbered = chain.from_iterable(map(self._numbered, self.files()))
            return self._assemble(map(itemgetter(1), numbered))
        return self._assemble(
            chain.from_iterable(
                _Walk(self._numbered(name), (since or {}).get(name, 0)).until(_count(until, name))
                for name in self.files()
            )
        )

    def stretches(self, ends: Iterable[Position | None]) -> Iterator[Iterator[Record]]:
        """The records up to each of some positions in turn, in one pass. None is the very end."""
        names = self.files()
        files: Sequence[Iterator[tuple[int, Record]]] = list(map(self._numbered, names))
        if len(names) > _MOST_OPEN_FILES:
            files = [iter(list(file)) for file in files]
        walks = [(name, _Walk(file, 0)) for name, file in zip(names, files, strict=True)]
        for end in ends:
            parts = [walk.until(_count(end, name)) for name, walk in walks]
            yield self._assemble(chain.from_iterable(parts))

    def series(self, wanted: Wanted = None) -> list[Series]:
        """The stored series, or those whose series name is `wanted`."""
        while True:  # a file that is cut and grows again under the reader would give a mixture
            before = self._rewound_at()
            try:
                found = to_series(self.read(), wanted)
                if self._rewound_at() == before:
                    return found
            except LoggingError:
                if self._rewound_at() == before:
                    raise

    def _rewound_at(self) -> int | None:
        return aside.stat().st_mtime_ns if (aside := self.dir / REWOUND).is_dir() else None

    def _assemble(self, records: Iterator[Record]) -> Iterator[Record]:
        """For a format that spreads a record over files."""
        return records

    def _numbered(self, name: str) -> Iterator[tuple[int, Record]]:
        try:
            yield from self._decode(name)
        except FileNotFoundError:  # a rewind has just set it aside
            return
        except (ValueError, KeyError, IndexError, TypeError) as error:
            if isinstance(error, LoggingError):
                raise
            raise LoggingError(f"{self.dir / name} is damaged: {error!r}") from error

    def _glob(self, pattern: str) -> list[str]:
        return sorted(p.name for p in self.dir.glob(pattern) if not p.name.startswith("."))


def _count(position: Position | None, name: str) -> float:
    return float("inf") if position is None else position.get(name, 0)


class _Walk:
    """A file's records from a frame on, handed out a stretch at a time."""

    def __init__(self, numbered: Iterator[tuple[int, Record]], start: int) -> None:
        self._numbered, self._start = numbered, start
        self._ahead: list[tuple[int, Record]] = []

    def until(self, stop: float) -> Iterator[Record]:
        ahead, self._ahead = self._ahead, []
        for place, record in chain(ahead, self._numbered):
            if place >= stop:
                self._ahead = [(place, record)]
                return
            if place >= self._start:
                yield record

"""Stores made of files that only grow: all-or-nothing appends, syncing and setting aside."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import TypeAlias

from composable_logs.core import disk
from composable_logs.core.errors import LoggingError
from composable_logs.core.mark import Position
from composable_logs.core.record import Record
from composable_logs.core.store import Store

#: For each file, the bytes to add and the number of frames in them.
Chunks: TypeAlias = dict[str, tuple[bytes, int]]


class FileStore(Store):
    """A store whose files are runs of frames, such as lines. No file is kept open.

    Its position is the number of frames in each file. Unlike a byte offset, that still holds
    after a spreadsheet has saved the file, or a column has been added to it.
    """

    _counts: Position | None = None
    #: Whether every file is known to hold whole, clean frames and nothing else.
    _tidy = False
    #: The last few batches that were stored.
    _recent: tuple[Sequence[Record], ...] = ()

    @abstractmethod
    def _files(self) -> list[str]:
        """The names of the data files there are, in reading order."""

    @abstractmethod
    def _frames(self, name: str) -> Iterator[bytes]:
        """A file's whole frames, as we would have written them."""

    @abstractmethod
    def _encode(self, records: Sequence[Record]) -> Chunks: ...

    @abstractmethod
    def _decode(self, name: str, start: int, stop: int | None) -> Iterator[Record]:
        """The records in a range of a file's frames."""

    def _forget(self) -> None:
        """Drop what is remembered about the files: they have changed, or a write failed."""

    def position(self) -> Position:
        if self._counts is None:
            self._undo()
            self._sizes.clear()
            counts = {}
            for name in self._files():
                count = size = 0
                for frame in self._frames(name):
                    count, size = count + 1, size + len(frame)
                counts[name], self._sizes[name] = count, size
            self._counts = counts
        return dict(self._counts)

    def append(self, records: Sequence[Record]) -> None:
        # Ctrl-C or a signal handler may cut in anywhere and offer the same batch again. After a
        # handler, this call then goes on as well, and must take back what it adds.
        recent = self._recent
        if any(records is batch for batch in recent):
            return
        if self._unfinished:
            self._start_over()
        if not self._tidy:
            self.truncate(self.position())
        try:
            disk.make_dir(self.log_dir)
            counts, sizes, chunks = self.position(), dict(self._sizes), self._encode(records)
            for name, (data, frames) in chunks.items():
                path = self.log_dir / name
                size = self._unfinished[name] = path.stat().st_size if name in counts else 0
                self._unsynced.add(name)
                disk.append(path, data)
                counts[name], sizes[name] = counts.get(name, 0) + frames, size + len(data)
            stored = (records, *recent[:3])
            if self._recent is recent:
                self._counts, self._sizes, self._recent, self._unfinished = (
                    counts,
                    sizes,
                    stored,
                    {},
                )
            else:
                self._unfinished = {name: self._sizes.get(name, 0) for name in chunks}
                self._undo()
        except BaseException:
            self._start_over()
            raise

    def sync(self) -> None:
        for name in self._unsynced:
            disk.sync(self.log_dir / name)
        if not self._unsynced <= self._listed:
            disk.sync(self.log_dir)
            self._listed |= self._unsynced
        self._unsynced.clear()

    def truncate(self, position: Position) -> None:
        if self._recent:
            self._counts = None  # measure the files again
        kept, number = {}, self._rewinds() + 1
        try:
            for name, count in self.position().items():
                keep = min(count, position.get(name, 0))
                ragged = self._sizes[name] != (self.log_dir / name).stat().st_size
                if keep < count:
                    self._set_aside(name, keep, number)
                if keep < count or ragged or not keep:
                    self._cut(name, keep)
                if keep:
                    kept[name] = keep
                    self._sizes[name] = (self.log_dir / name).stat().st_size
        except BaseException:
            self._start_over()
            raise
        self._forget()
        self._counts, self._tidy = kept, True
        self._unsynced &= kept.keys()

    def read(
        self, since: Position | None = None, until: Position | None = None
    ) -> Iterator[Record]:
        for name in self._files():
            stop = None if until is None else until.get(name, 0)
            try:
                yield from self._decode(name, (since or {}).get(name, 0), stop)
            except (ValueError, KeyError, IndexError, TypeError) as error:
                if isinstance(error, LoggingError):
                    raise
                raise LoggingError(f"{self.log_dir / name} is damaged: {error!r}") from error

    def _glob(self, pattern: str) -> list[str]:
        return sorted(p.name for p in self.log_dir.glob(pattern) if not p.name.startswith("."))

    def _rewinds(self) -> int:
        numbers = (path.name.partition("-")[0] for path in self.log_dir.glob("rewound/*.rewound"))
        return max((int(number) for number in numbers if number.isdecimal()), default=0)

    def _set_aside(self, name: str, keep: int, number: int) -> None:
        disk.make_dir(self.log_dir / "rewound")
        # Named so that nothing which looks for the live files picks it up.
        aside = f"rewound/{number:04}-{name.replace('tfevents', 'events')}.rewound"
        with disk.replacing(self.log_dir / aside) as file:
            file.writelines(islice(self._frames(name), keep, None))

    def _cut(self, name: str, keep: int) -> None:
        path = self.log_dir / name
        if keep:
            with disk.replacing(path) as file:
                file.writelines(self._kept_frames(name, keep))
        else:
            path.unlink()
            self._listed.discard(name)

    def _kept_frames(self, name: str, keep: int) -> Iterator[bytes]:
        return islice(self._frames(name), keep)

    def _start_over(self) -> None:
        self._counts, self._tidy = None, False
        self._forget()
        self._undo()

    def _undo(self) -> None:
        for name, size in self._unfinished.items():
            if (self.log_dir / name).is_file():
                os.truncate(self.log_dir / name, size)
        self._unfinished = {}

    @cached_property
    def _sizes(self) -> dict[str, int]:
        """The bytes in each file's whole frames."""
        return {}

    @cached_property
    def _unfinished(self) -> dict[str, int]:
        """The size that each file had before the append that is under way."""
        return {}

    @cached_property
    def _unsynced(self) -> set[str]:
        return set()

    @cached_property
    def _listed(self) -> set[str]:
        """The files whose entries in the directory are on disk."""
        return set()

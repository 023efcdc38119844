"""Stores made of files that only grow: all-or-nothing appends, checksums and setting aside."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from io import BufferedReader
from itertools import islice, zip_longest
from pathlib import Path
from typing import ClassVar, TypeAlias

from composable_logs.core import disk, fence
from composable_logs.core.backend import RunInfo
from composable_logs.core.columns import NumberColumns
from composable_logs.core.errors import FilesChanged, LoggingError, OutsidePath
from composable_logs.core.mark import Position
from composable_logs.core.record import Record
from composable_logs.core.series import Series, Wanted
from composable_logs.formats.sums import Extent, Sums, beginnings_of, extent_of
from composable_logs.loggers.aside import Aside
from composable_logs.loggers.store import Store
from composable_logs.readers.base import Reader

#: For each file, the bytes to add and the number of frames in them.
Chunks: TypeAlias = dict[str, tuple[bytes, int]]
#: A frame may be a video.
_FRAMES_AT_ONCE = 16


class FileStore(Store):
    """A store whose files are runs of frames, such as lines. No file is kept open.

    Its position is the number of frames in each file. A file that fails its checksum counts as
    empty, whatever changed it, so the next `truncate` sets it aside and the journal refills it.
    """

    batch_size = 4096
    _reader_class: ClassVar[type[Reader]]
    #: What can be trusted of each file; None until the files have been measured.
    _extents: dict[str, Extent] | None = None
    #: Whether every file is known to end where its extent does.
    _tidy = False
    _sums: Sums
    #: For each file, some shorter extents that it was found to begin with.
    _beginnings: dict[str, list[Extent]]

    def _frames(self, file: BufferedReader) -> Iterator[bytes]:
        """The whole frames of a file that we wrote, from where it stands. By default, lines."""
        return (line for line in file if line.endswith(b"\n"))

    @abstractmethod
    def _encode(self, records: Sequence[Record]) -> Chunks: ...

    @abstractmethod
    def _encode_columns(self, columns: NumberColumns) -> Chunks:
        """The same bytes as `_encode` would give, or none if this is no case for arrays."""

    def _as_it_was(self, name: str, keep: int) -> Iterator[bytes] | None:
        """The frames that a file had when it had `keep`; None if they are still its first."""
        return None

    def _forget(self) -> None:
        """Drop what is remembered about the files: they have changed, or a write failed."""

    # Reading is the reader's

    def own_reader(self) -> Reader:
        return self._reader_class(self.log_dir, self.kind)

    def read(
        self, since: Position | None = None, until: Position | None = None
    ) -> Iterator[Record]:
        return self.own_reader().read(since, until)

    def series(self, wanted: Wanted = None) -> list[Series]:
        return self.own_reader().series(wanted)

    # Measuring

    def start(self, run: RunInfo) -> None:
        self._extents, self._tidy = None, False
        self._forget()
        self._names_are_legible()

    def position(self) -> Position:
        return {name: extent.frames for name, extent in self._measured().items()}

    def check_files(self) -> None:
        for name, extent in (self._extents or {}).items() if self._tidy else ():
            self._expect_size(name, extent.size)

    def _measured(self) -> dict[str, Extent]:
        if self._extents is None:
            self._sums, reader = Sums(self.log_dir / f".{self.kind}-sums"), self.own_reader()
            sound, self._beginnings = self._names_are_sound(), {}
            self._extents = {
                n: self._trusted(n, reader) if sound else Extent() for n in reader.files()
            }
        return self._extents

    def _trusted(self, name: str, reader: Reader) -> Extent:
        extent = self._sums.extents.get(name, Extent())
        earlier = (one for one in self._sums.recent[name] if one.size < extent.size)
        with (self.log_dir / name).open("rb") as file:
            self._beginnings[name] = found = beginnings_of(file, [*earlier, extent])
            if extent not in found or not (self._sums.exists or self._is_as_written(name, reader)):
                return Extent()
            extent = self._grown(extent, self._frames(file))
        self._report_progress()
        return extent

    def _grown(self, extent: Extent, frames: Iterator[bytes]) -> Extent:
        while some := list(islice(frames, _FRAMES_AT_ONCE)):
            extent = extent.grown(b"".join(some), len(some))
            self._report_progress()
        return extent

    def _is_as_written(self, name: str, reader: Reader) -> bool:
        """For a file from before there were checksums."""
        with suppress(LoggingError), (self.log_dir / name).open("rb") as file:
            return all(a == b for a, b in zip_longest(self._frames(file), reader.frames(name)))
        return False

    def _names_are_sound(self) -> bool:
        if (path := self.own_reader().names_file()) is None:
            return True
        extent = self._sums.extents.get(path.name, Extent())
        if not path.exists():
            return not extent.size
        with path.open("rb") as file:
            return extent.begins(file) and self._names_are_legible()

    def _names_are_legible(self) -> bool:
        try:
            self.own_reader().check_names()
        except OutsidePath:
            raise
        except LoggingError:
            return False
        return True

    def _expect_size(self, name: str, size: int) -> None:
        if disk.size_of(path := self.log_dir / name) != size:
            self._extents, self._tidy = None, False
            raise FilesChanged.at(path)

    # Adding

    def append(self, records: Sequence[Record]) -> None:
        self._add(partial(self._encode, records))

    def append_columns(self, columns: NumberColumns) -> bool:
        # A user's subclass that has its own `append` must see every record.
        is_ours = type(self).append.__module__.startswith(f"{__package__}.")
        return is_ours and self._add(partial(self._encode_columns, columns))

    def _add(self, encode: Callable[[], Chunks]) -> bool:
        if not self._tidy:
            if self._link is None:  # else the engine sees to it
                disk.make_dir(self.log_dir)
            self.truncate(self.position())
        extents, begun = self._measured(), []
        try:
            chunks = encode()
            for name, (data, _) in chunks.items():
                self._expect_size(name, size := extents.get(name, Extent()).size)
                begun.append(name)
                disk.append(self.log_dir / name, data, size)
                self._report_progress()
        except BaseException as error:
            self._forget()
            if isinstance(error, FilesChanged):
                self._extents, self._tidy = None, False
            for name in begun:
                with suppress(OSError):
                    self._shorten(name, extents.get(name, Extent()).size)
            raise
        for name, (data, frames) in chunks.items():
            extents[name] = extents.get(name, Extent()).grown(data, frames)
        self._unsynced.update(chunks)
        return bool(chunks)

    def sync(self) -> None:
        if not self._unsynced:
            return
        extents = {name: self._measured()[name] for name in self._unsynced}
        if (path := self.own_reader().names_file()) and self._names_changed(path.name):
            with path.open("rb") as file:
                extents[path.name] = extent_of(file, 0, path.stat().st_size)
        for name in extents:
            disk.sync(self.log_dir / name)
            self._report_progress()
        if not extents.keys() <= self._sums.extents.keys():
            disk.sync(self.log_dir)
        self._sums.add(extents)
        self._unsynced.clear()

    def _names_changed(self, name: str) -> bool:
        path = self.log_dir / name
        return path.exists() and path.stat().st_size != self._sums.extents.get(name, Extent()).size

    def _shorten(self, name: str, size: int) -> None:
        if not fence.is_ours(path := self.log_dir / name):
            return
        if not size:
            path.unlink()
        elif path.stat().st_size > size:
            os.truncate(path, size)

    def _rewrite(self, name: str, frames: Iterable[bytes] | None) -> None:
        """Replace a file's frames with as many others. None says that this was done in place."""
        extents, path = self._measured(), self.log_dir / name
        self._beginnings.pop(name, None)
        if frames is not None:
            self._expect_size(name, extents[name].size)
            self._replace(name, frames)
        with path.open("rb") as file:
            extents[name] = extent_of(file, extents[name].frames, path.stat().st_size)
        self._sums.add({name: extents[name]})

    def _replace(self, name: str, frames: Iterable[bytes]) -> None:
        frames = iter(frames)
        with disk.replacing(self.log_dir / name) as file:
            while chunk := list(islice(frames, _FRAMES_AT_ONCE)):
                file.writelines(chunk)
                self._report_progress()

    # Going back

    def truncate(self, position: Position) -> None:
        extents, aside = self._measured(), Aside(self.log_dir)
        self._tidy = False
        try:
            changed = [n for n in list(extents) if self._cut(n, position.get(n, 0), aside)]
            names = self.own_reader().names_file()
            sealed = {
                n: e for n, e in self._sums.extents.items() if n in extents and n not in changed
            }
            sealed |= {name: extents[name] for name in changed if name in extents}
            if names and not self._names_are_sound():
                aside.move(names)
            elif names and names.name in self._sums.extents:
                sealed[names.name] = self._sums.extents[names.name]
            if sealed != self._sums.extents:
                self._sums.replace(sealed)
        except BaseException:
            self._extents = None
            raise
        finally:
            self._forget()
        self._unsynced.clear()
        self._unsynced.update(name for name in extents if extents[name] != sealed.get(name))
        self._tidy = True

    def _cut(self, name: str, keep: int, aside: Aside) -> bool:
        """Set aside all after `keep` frames, a torn end included. Returns whether there was any."""
        extents, path = self._measured(), self.log_dir / name
        if not (keep := min(keep, extents[name].frames)):
            aside.move(path)
            del extents[name]
            return True
        if keep == extents[name].frames and path.stat().st_size == extents[name].size:
            return False
        known = (one for one in self._beginnings.pop(name, ()) if one.frames <= keep)
        kept = max(known, default=Extent())
        with path.open("rb") as file:
            file.seek(kept.size)
            kept = self._grown(kept, islice(self._frames(file), keep - kept.frames))
        aside.copy_end(path, kept.size)
        frames = self._as_it_was(name, keep)
        if frames is None and path.stat().st_nlink == 1:  # else it is a linked copy's file too
            disk.shorten(path, kept.size)
            aside.note_a_cut()
        else:
            self._replace(name, frames or self._first_frames(path, keep))
            with path.open("rb") as file:
                kept = extent_of(file, keep, path.stat().st_size)
        extents[name] = kept
        return True

    def _first_frames(self, path: Path, count: int) -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from islice(self._frames(file), count)

    @cached_property
    def _unsynced(self) -> set[str]:
        return set()

"""A checkpoint as it was at its mark, kept from the trainer until it has been sent."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from google_crc32c import extend as extend_crc

from composable_logs.bucket.address import is_plain_name
from composable_logs.bucket.client import CHUNK_BYTES, Bucket, each
from composable_logs.bucket.files import remove
from composable_logs.bucket.head import Part, Saved
from composable_logs.bucket.marks import place_of
from composable_logs.bucket.stand_ins import StandIn, parts_at
from composable_logs.core.errors import LoggingError
from composable_logs.core.mark import Mark


class Spoiled(LoggingError):
    """A checkpoint was changed before it could be sent."""


class Snapshot:
    """Hard links to a checkpoint's files, which outlive their being deleted or replaced.

    A file that is written again in place changes for its links too. So `copy` can make copies of
    them, and a file that has changed by the time it has been read is never sent as whole.
    """

    def __init__(self, mark: Mark, source: Path, directory: Path) -> None:
        self.mark, self.source, self.place = mark, source, place_of(mark)
        self.taken_at = time.monotonic()
        #: Dropped: it will not be sent. Spoiled: the reason is that a file has changed.
        self.is_dropped = self.is_spoiled = False
        self.stand_in = StandIn.at(source)
        self.parts: dict[str, Part] = {}
        #: Whether some file has no link, as it lies on another file system.
        self.lacks_links = False
        self._dir = directory
        self._files: dict[str, Path] = {}
        self._sent: dict[str, Part] = {}
        self.take_new_files()

    def take_new_files(self) -> None:
        """Other ranks may add their files to a directory after rank 0 has marked it."""
        now = {} if self.stand_in else parts_at(self.source)
        if any(now.get(name) != part for name, part in self.parts.items()):
            return
        for name in (name for name in now if name not in self.parts):
            if not all(map(is_plain_name, Path(self.source.name, name).parts)):
                raise LoggingError(f"a bucket takes no name like {str(self.source / name)!r}")
            self._dir.mkdir(exist_ok=True)
            link = self._dir / str(len(self._files))
            try:
                os.link((self.source / name).resolve(), link)
            except OSError:
                link, self.lacks_links = self.source / name, True
            self._files[name], self.parts = link, {**self.parts, name: now[name]}

    def copy(self) -> None:
        """A file that cannot be copied, as on a full disk, keeps its link."""
        for number, (name, link) in enumerate(list(self._files.items())):
            copy, part = self._dir / f"{number}.copy", self.parts[name]
            with suppress(OSError):
                shutil.copyfile(link, copy)
                os.utime(copy, ns=(part.mtime_ns, part.mtime_ns))
                if parts_at(link) == {"": part}:
                    self._files[name] = copy
                    if link.parent == self._dir:
                        link.unlink()
            if self._files[name] != copy:
                remove(copy)

    def is_kept_by_the_trainer(self) -> bool:
        return not self.parts or self.source.exists()

    def is_one_file(self) -> bool:
        return "" in self.parts

    def send(self, bucket: Bucket, key: str, progress: Callable[[], None]) -> Saved:
        """After a failure, the same call goes on with the files that are left."""
        saved = Saved.of(self.mark, key, self._sent)  # its parts fill up as they are sent

        def send_part(name: str) -> None:
            part, crcs = self.parts[name], [0]
            bucket.put_chunks(saved.key_of(name), self._read(name, crcs, progress), part.size)
            self._sent[name] = part._replace(crc=crcs[0])
            progress()

        while left := [name for name in self.parts if name not in self._sent]:
            each(send_part, left)
            self.take_new_files()
        return saved

    def discard(self) -> None:
        remove(self._dir)

    def _read(self, name: str, crcs: list[int], progress: Callable[[], None]) -> Iterator[bytes]:
        spoiled = Spoiled(f"{self.source} was changed before it could be sent")
        try:
            with self._files[name].open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    crcs[0] = extend_crc(crcs[0], chunk)
                    progress()
                    yield chunk
                facts = os.fstat(file.fileno())
        except FileNotFoundError:
            raise spoiled from None
        if Part(facts.st_size, facts.st_mtime_ns) != self.parts[name]:
            raise spoiled

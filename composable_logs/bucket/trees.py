"""The copies of all the runs under an address."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from composable_logs.bucket.address import Address, Cache, is_plain_name
from composable_logs.bucket.client import Bucket, BucketError, Missing, each
from composable_logs.bucket.copies import Copy, Depth
from composable_logs.core import disk
from composable_logs.core.errors import LoggingError, collecting, warn
from composable_logs.core.options import PathText
from composable_logs.core.worker import Worker
from composable_logs.run.manifest import FILE_NAME, Manifest, run_dirs

#: A refresher looks so often at live runs and for new ones, and at the runs that have ended.
_LIVE_SECS, _ENDED_SECS = 2.0, 60.0


class Tree:
    """A local directory with a copy of each run under an address, in the bucket's folders."""

    def __init__(self, address: Address, cache: Cache) -> None:
        self.address, self._cache = address, cache
        self.dir = cache.copy_dir(address)

    def update(self, depth: Depth, *, deep: bool = True, skipped: Collection[Path] = ()) -> None:
        """Bring the copies up to date, except the `skipped`. A damaged run is left out.

        Without `deep`, only the runs directly under the address are looked for.
        """
        found, level = set(skipped), [self.address]
        troubles: list[str] = []

        def look(address: Address) -> list[Address]:
            listed, copy = Bucket(address).list(), Copy(address, self._cache.copy_dir(address))
            if FILE_NAME not in listed.tags:
                names = (n for n in listed.folders if is_plain_name(n) and not n.startswith("."))
                return [address / name for name in names] if deep or address == self.address else []
            try:
                copy.update(depth, listed.tags)
            except LoggingError as error:
                if isinstance(error, BucketError) and not isinstance(error, Missing):
                    raise
                troubles.append(f"the run {address.name} is left out: {error}")
                (copy.dir / FILE_NAME).unlink(missing_ok=True)
            found.add(copy.dir)
            return []

        disk.make_dir(self.dir)
        while level:
            below = (address for some in each(look, level) for address in some)
            level = [address for address in below if self._cache.copy_dir(address) not in found]
        for trouble in sorted(troubles):
            warn(trouble)
        for directory in set(run_dirs(self.dir, deep=deep)) - found:
            if copy := Copy.at(directory):  # not listed: deleted, or made a moment ago
                copy.update(depth)

    def fetch(self, depth: Depth) -> Path:
        """Update all the copies, and return their directory. No run at all is an error."""
        self.update(depth)
        if next(run_dirs(self.dir, deep=True), None) is None:
            raise LoggingError(f"there is no run at {self.address}, or under it")
        return self.dir


def fetched(path: PathText, depth: Depth) -> Path:
    """A local path as it is. For an address: the copies of the runs there, up to date."""
    if (address := Address.parse(path)) is None:
        return Path(path)
    return Tree(address, Cache()).fetch(depth)


class Refresher:
    """A thread that keeps the copies under some addresses up to date, for the viewer."""

    def __init__(self, addresses: Sequence[Address], *, is_live: bool) -> None:
        """The first look is made here, so an address that is of no use is an error at once.

        With `is_live`, later looks bring the media. Without, the first brings all and is the last.
        """
        self._trees = {address: Tree(address, Cache()) for address in addresses}
        #: What went wrong at the last look.
        self.notes: list[str] = []
        self._all_due = self._rests_until = 0.0
        for tree in self._trees.values():
            if is_live:
                tree.update(Depth.RECORDS)
            else:
                tree.fetch(Depth.MEDIA)
        self._worker = Worker("bucket refresher", self._look, _LIVE_SECS / 2)
        if addresses and is_live:
            self._worker.wake()

    def dir_of(self, address: Address) -> Path:
        return self._trees[address].dir

    def _look(self) -> None:
        if (began := time.monotonic()) < self._rests_until:
            return
        with collecting() as notes:
            try:
                for tree in self._trees.values():
                    tree.update(Depth.MEDIA, skipped=() if began > self._all_due else _ended(tree))
                if began > self._all_due:
                    self._all_due = time.monotonic() + _ENDED_SECS
            except Exception as error:
                notes.append(f"what is shown may be out of date: {error}")
        self.notes, self._rests_until = notes, began + _LIVE_SECS - 0.1


def _ended(tree: Tree) -> set[Path]:
    found = set()
    for directory in run_dirs(tree.dir, deep=True):
        with suppress(LoggingError):
            if Manifest.read(directory).true_status(directory) != "running":
                found.add(directory)
    return found - {tree.dir}

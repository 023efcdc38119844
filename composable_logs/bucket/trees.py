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

#: A follower looks so often at live runs and for new ones, and at the runs that have ended.
_LIVE_SECS, _ENDED_SECS = 2.0, 60.0


class Tree:
    """A local directory that has them in the same order of folders as the bucket."""

    def __init__(self, address: Address, cache: Cache) -> None:
        self.address, self._cache = address, cache
        self.dir = cache.copy_dir(address)

    def update(self, depth: Depth, *, deep: bool = True, skipped: Collection[Path] = ()) -> None:
        """Without `deep`, only the runs directly under it. A damaged one is left out."""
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
            if copy := Copy.at(directory):  # it is asked for, as a job may have made it just now
                copy.update(depth)


def fetched(path: PathText, depth: Depth) -> Path:
    """A local path as it is. For an address: the copies of the runs there, up to date."""
    if (address := Address.parse(path)) is None:
        return Path(path)
    (tree := Tree(address, Cache())).update(depth)
    if next(run_dirs(tree.dir, deep=True), None) is None:
        raise LoggingError(f"there is no run at {address}, or under it")
    return tree.dir


class Follower:
    """Keeps the copies under some addresses up to date, from a thread of its own."""

    def __init__(self, addresses: Sequence[Address], *, is_live: bool) -> None:
        """The first look is made here, so an address that is of no use is an error at once.

        If it `is_live`, the media come after that. If not, there is no other look.
        """
        self._trees = {address: Tree(address, Cache()) for address in addresses}
        #: What went wrong at the last look.
        self.notes: list[str] = []
        self._all_due = self._rests_until = 0.0
        for address, tree in self._trees.items():
            if is_live:
                tree.update(Depth.RECORDS)
            else:
                fetched(str(address), Depth.MEDIA)
        self.worker = Worker("bucket follower", self._look, _LIVE_SECS / 2)
        if addresses and is_live:
            self.worker.wake()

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

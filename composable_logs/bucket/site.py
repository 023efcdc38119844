"""Finding and making runs in a bucket, for a job that works in a local directory."""

from collections.abc import Sequence
from pathlib import Path

from composable_logs.bucket import arrival, layout
from composable_logs.bucket.address import Address, Cache, address_of, note_address
from composable_logs.bucket.client import Bucket, despite_merges
from composable_logs.bucket.copies import Copy, Depth, is_a_copy
from composable_logs.bucket.head import JOB, Head
from composable_logs.bucket.hold import Hold
from composable_logs.bucket.trees import Tree
from composable_logs.core.errors import ConfigError
from composable_logs.core.options import PathText
from composable_logs.run.lock import locked
from composable_logs.run.manifest import FILE_NAME, Manifest
from composable_logs.run.naming import claim
from composable_logs.run.settings import RunSettings
from composable_logs.run.site import Site


class BucketSite(Site):
    """A `Site` whose root, and each run that a setting names, may be in a bucket or local.

    A run in a bucket is found as a reader's copy, and worked on in a job's directory.
    """

    def __init__(self, root: PathText, settings: RunSettings, launch_dir: str) -> None:
        given = settings.cache_dir and Path(launch_dir, Path(settings.cache_dir).expanduser())
        self._cache, self._settings = Cache(given), settings
        self._address = address = Address.parse(root)
        local = Path(launch_dir, Path(root).expanduser())
        super().__init__(self._cache.job_dir(address) if address else local, launch_dir)
        #: The right to write this process's part of the run, if that is in a bucket.
        self.hold: Hold | None = None
        #: The jobs' directories that settings have given in the place of an address.
        self._given: dict[Address, Path] = {}

    def __str__(self) -> str:
        return str(self._address or self.root)

    def listed(self) -> Path:
        if self._address is None:
            return super().listed()
        self.pause = 0.5
        (tree := Tree(self._address, self._cache)).update(Depth.HEADS, deep=False)
        return tree.dir

    def find(self, path: PathText) -> Path:
        local = None if Address.parse(path) else super().find(path)
        if (address := address_of(local or path)) is None:
            return super().find(path)
        if local and not is_a_copy(local):
            self._given[address] = local
        self.pause = 0.5
        (copy := Copy(address, self._cache.copy_dir(address))).update(Depth.HEADS)
        return copy.dir

    def named(self, key: str, path: PathText) -> Path:
        found = self.find(path)
        address = self._cache.address_of_copy(found)
        if address and not (found / FILE_NAME).is_file():
            raise ConfigError(f"logging.{key} must name a run, and there is none at {address}")
        if key == "resume" and self._address and not address:
            raise ConfigError(
                f"logging.resume names {found}, which is not in a bucket, so nothing would reach "
                f"{self._address}. To go on there, use logging.fork_from"
            )
        return found if address else super().named(key, path)

    def name_of(self, found: Path) -> str:
        return str(self._cache.address_of_copy(found) or super().name_of(found))

    def claim(self, name: str, other_roots: Sequence[Path]) -> Path:
        if (root := self._address) is None:
            return super().claim(name, other_roots)
        if Bucket(root).find(FILE_NAME):
            raise ConfigError(
                f"logging.root_dir is a run, in which no other would be found. To continue it, "
                f"set logging.resume={root}"
            )

        def take(candidate: str) -> bool:
            hold = Hold(Bucket(root / candidate), JOB, self._settings.stale_secs)
            self.hold = hold if hold.create() else None
            return self.hold is not None

        name = claim(name, [self.root, *other_roots], take)
        note_address(self.root / name, root / name)
        return self.root / name

    def place_for(self, found: Path) -> Path:
        if (address := self._cache.address_of_copy(found)) is None:
            return found
        directory = self._given.get(address) or self._cache.job_dir(address)
        note_address(directory, address)
        return directory

    def arrive(self, directory: Path) -> None:
        if self.hold is None and (address := address_of(directory)):
            hold = Hold(Bucket(address), JOB, self._settings.stale_secs)
            hold.take()
            self.hold = hold
            arrival.arrive(hold.bucket, directory, hold.head, self.launch_dir, records=True)

    def join(self, found: Path, run: Manifest, rank: int) -> Path:
        """A further rank's directory. On a disk other than rank 0's, the first to come fills it."""
        if (address := self._cache.address_of_copy(found)) is None:
            return found
        bucket, directory = Bucket(address), self.place_for(found)
        writes, attempts = self._settings.ranks == "all", [one["holder"] for one in run.attempts]
        with locked(directory / arrival.LOCK_FILE):
            here = arrival.local_run(directory).get("attempts", ())
            if attempts[-1] not in (one.get("holder") for one in here):
                self._fetch_for_a_rank(bucket, directory, records=writes)
        if writes:
            hold = Hold(bucket, f"rank{rank}", self._settings.stale_secs)
            hold.take(len(attempts))
            self.hold = hold
            layout.fetch_files(bucket, directory, hold.writer, hold.head, keeps_own=True)
        return directory

    def _fetch_for_a_rank(self, bucket: Bucket, directory: Path, *, records: bool) -> None:
        def try_once() -> None:
            head = Head.parse(bucket.read(FILE_NAME), bucket.address / FILE_NAME)
            arrival.arrive(bucket, directory, head, self.launch_dir, records=records)
            layout.fetch_the_unnumbered(head, directory)

        despite_merges(try_once)

    def leave(self) -> None:
        """Let go of the head of an attempt that never began, so that the next need not wait."""
        hold, self.hold = self.hold, None
        if hold:
            hold.let_go()

"""The part of `sync` that is for runs in buckets."""

from collections.abc import Callable, Iterator
from pathlib import Path

from composable_logs.bucket.address import Address, Cache, address_of
from composable_logs.bucket.copies import Copy, Depth, deepen, is_a_copy
from composable_logs.bucket.head import JOB
from composable_logs.bucket.outboxes import outbox_folders
from composable_logs.bucket.trees import Tree
from composable_logs.bucket.unsent import has_unsent, writers_that_left
from composable_logs.bucket.visits import send_part, visiting
from composable_logs.cli.terminal import say, tell
from composable_logs.core.errors import LoggingError
from composable_logs.manager.intake import is_due
from composable_logs.run.launch import ran_on_this_host
from composable_logs.run.lock import RunInUse, is_locked
from composable_logs.run.manifest import Manifest, run_dirs
from composable_logs.run.settings import RunSettings
from composable_logs.services.outbox import Outbox


def places_of(address: Address, cache: Cache) -> Iterator[Path]:
    """This machine's jobs' directories first. The copies are updated once those have been sent."""
    yield from run_dirs(cache.job_dir(address), deep=True)
    yield from list(run_dirs(Tree(address, cache).fetch(Depth.HEADS), deep=True))


class BucketSync:
    """One `sync` of the directories that stand for runs in buckets."""

    def __init__(self, cache: Cache, timeout: float, to_services: Callable[[Path], bool]) -> None:
        """`to_services` does for a directory what `sync` does for a local run."""
        self.has_acted = False
        self._cache, self._to_services = cache, to_services
        self._settings = RunSettings(upload_secs=timeout)

    def sync(self, directory: Path) -> bool:
        """Returns whether all is well."""
        address = address_of(directory)
        assert address is not None
        try:
            return self._sync(directory, address)
        except RunInUse:
            self._say(address, "skipped, as its job is running and does the sending")
            return True
        except (LoggingError, OSError) as error:
            self.has_acted = True
            tell(f"{address}: {error}")
            return False

    def _sync(self, directory: Path, address: Address) -> bool:
        left, complete = writers_that_left(directory), True
        if JOB not in left and has_unsent(directory, JOB):
            raise RunInUse
        if JOB in left:
            complete = self._visit(directory)
        for writer in (writer for writer in left if writer != JOB):
            send_part(directory, address, writer, self._settings)
        if left:
            self._say(address, "nothing is left to send")
            if copy := Copy.at(directory):
                copy.update(Depth.HEADS)
        if is_a_copy(directory):
            run = Manifest.read(directory)
            self._check_that_its_job_is_known(directory, run, address)
            is_wanted = self._services_lack_something(directory, run, address)
        else:
            is_wanted = not left and _has_left_for_services(directory, Manifest.read(directory))
        return self._visit(directory) if is_wanted else complete

    def _visit(self, directory: Path) -> bool:
        self.has_acted = True
        with visiting(directory, self._settings, self._cache) as own:
            return self._to_services(own)

    def _check_that_its_job_is_known(self, copy: Path, run: Manifest, address: Address) -> None:
        """Fail if the run's job ran here and this cache lacks it, as it used another cache.

        A script may shut the machine down once `sync` reports that nothing is left.
        """
        is_cut_short = run.status == "running" and not is_locked(copy)
        was_here = ran_on_this_host(run.attempts[-1])
        if is_cut_short and was_here and not self._cache.job_dir(address).is_dir():
            raise LoggingError(
                f"its job ran on this host and has not sent its end, but {self._cache.dir} has "
                "nothing of it. If it had a logging.cache_dir, give --cache-dir"
            )

    def _services_lack_something(self, copy: Path, run: Manifest, address: Address) -> bool:
        if not (folders := outbox_folders(vars(run), 0)) or is_locked(copy):
            return False
        deepen(copy, Depth.RECORDS)
        for folder in (one for one in folders if not Outbox(copy / one).has_order()):
            self._say(address, f"it is not known what {folder!r} has. Resume the run, or replay it")
        return _has_left_for_services(copy, run) or is_due(copy)

    def _say(self, address: Address, report: str) -> None:
        self.has_acted = True
        say(f"{address}: {report}")


def _has_left_for_services(directory: Path, run: Manifest) -> bool:
    folders = outbox_folders(vars(run), 0)
    outboxes = (Outbox(directory / folder) for folder in folders)
    return any(outbox.has_order() and outbox.left() for outbox in outboxes)

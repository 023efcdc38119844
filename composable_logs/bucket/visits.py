"""Changing a run in a bucket while no job has it, as `sync` and `replay` do."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from composable_logs.bucket import arrival, layout, unsent
from composable_logs.bucket.address import Address, Cache, address_of, note_address
from composable_logs.bucket.client import Bucket
from composable_logs.bucket.copies import is_a_copy
from composable_logs.bucket.head import JOB
from composable_logs.bucket.hold import Hold, RunDeleted
from composable_logs.bucket.uploader import Uploader
from composable_logs.core.errors import LoggingError, Warnings, warn
from composable_logs.run.lock import RunLock
from composable_logs.run.manifest import FILE_NAME
from composable_logs.run.settings import RunSettings


@contextmanager
def visiting(path: Path, settings: RunSettings, cache: Cache | None = None) -> Iterator[Path]:
    """Yields the directory in which a run can be written, which for a local run is `path`.

    For a run in a bucket, the changes are sent afterwards, with what an earlier job left unsent.
    """
    if (address := address_of(path)) is None:
        yield path
        return
    directory = (cache or Cache()).job_dir(address) if is_a_copy(path) else path
    note_address(directory, address)
    hold, lock = Hold(Bucket(address), JOB, settings.stale_secs), RunLock(directory)
    try:
        _take(hold, directory)
        is_only_here = unsent.has_unsent(directory, JOB) and (directory / FILE_NAME).is_file()
        if hold.head.run or not is_only_here:
            arrival.arrive(hold.bucket, directory, hold.head, directory, records=True)
        uploader = _uploader(hold, directory, settings)
    except BaseException:
        hold.let_go()
        raise
    finally:
        lock.release()
    try:
        yield directory
    finally:
        _close(uploader)


def _take(hold: Hold, directory: Path) -> None:
    """A run that the bucket lacks is made again only if its job saw it being deleted."""
    try:
        hold.take(may_create=unsent.saw_a_deletion(directory, JOB))
    except RunDeleted:
        raise LoggingError(
            "there is no such run in the bucket. Check the endpoint. If the run was deleted "
            f"there, {directory} is all that is left of it"
        ) from None


def send_part(directory: Path, address: Address, writer: str, settings: RunSettings) -> None:
    """Send what a further rank or a script has left unsent."""
    bucket = Bucket(address)
    if FILE_NAME not in bucket.list().tags:
        raise LoggingError(f"there is no run at {address} to add {writer}'s records to")
    hold = Hold(bucket, writer, settings.stale_secs)
    hold.take()
    try:
        if arrival.has_diverged(directory, writer, hold.head):
            unsent.forget(directory, writer)
            warn(f"{writer} has gone on at {address} without what it had left in {directory}")
            return
        layout.fetch_files(bucket, directory, writer, hold.head, keeps_own=True)
        _close(_uploader(hold, directory, settings))
    finally:
        hold.let_go()


def _uploader(hold: Hold, directory: Path, settings: RunSettings) -> Uploader:
    uploader = Uploader(hold, directory, settings, Warnings().once)
    try:
        uploader.start()
    except BaseException:
        uploader.stop()
        raise
    return uploader


def _close(uploader: Uploader) -> None:
    if left := uploader.close(prunes_leftovers=True):
        raise LoggingError(left)

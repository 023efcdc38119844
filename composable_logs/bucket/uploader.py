"""Keeping the bucket up with a job, from a thread of its own."""

import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from composable_logs.bucket import layout
from composable_logs.bucket.client import BucketError
from composable_logs.bucket.head import JOB, rank_of, writer_of
from composable_logs.bucket.hold import Hold, HoldLost, RunDeleted
from composable_logs.bucket.kept import Kept
from composable_logs.bucket.marks import file_of, is_on_disk
from composable_logs.bucket.shipment import ObjectsLost, Shipment
from composable_logs.bucket.snapshot import Snapshot
from composable_logs.bucket.tags import exchange_tags
from composable_logs.bucket.unsent import Unsent
from composable_logs.core.errors import LoggingError, announce, counted
from composable_logs.core.mark import Mark, written_at
from composable_logs.core.worker import Worker
from composable_logs.run.settings import RunSettings
from composable_logs.run.tags import FILE_NAME as TAGS_FILE

#: The job looks for scripts' records and for new tags once in so many rounds.
_ROUNDS_PER_LOOK = 12
#: The part of a round's period for which a checkpoint waits for its late records and its shards.
_SETTLING = 0.3


class Uploader:
    """A thread that sends a round every few seconds. Only `start` and `close` wait for it."""

    def __init__(
        self, hold: Hold, run_dir: Path, settings: RunSettings, warn: Callable[[str, str], None]
    ) -> None:
        """`warn` is given a message and its topic, on the uploader's thread."""
        self.address, self.warn = hold.bucket.address, warn
        self.is_closing = False
        self._hold, self._dir, self._settings = hold, run_dir, settings
        self._period = hold.holder.beat_secs
        self._unsent = Unsent(run_dir, hold.writer, hold.holder.token, settings.stale_secs)
        self._kept = Kept(run_dir, self._unsent.dir, hold.head.checkpoints)
        self._worker = Worker("bucket", self._tick, self._period)
        self._shipment: Shipment | None = None
        #: Why the last round failed, and since when they have been failing.
        self._failure: tuple[Exception, float] | None = None
        self._rounds = 0
        self._seen: dict[str, str] = {}
        self._tags_written: float | None = None
        self._is_over = False

    def start(self) -> None:
        """The job's `run.json` is in the bucket when this returns."""
        if rank_of(self._hold.writer) is not None:
            self._worker.submit(lambda: self._opened().announce()).result()
        self._worker.wake()

    def _opened(self) -> Shipment:
        if self._shipment is None:
            self._shipment = Shipment(self._hold, self._dir, self._kept, self._note_progress)
        return self._shipment

    # Checkpoints

    def before_checkpoint(self) -> None:
        self._kept.wait_for_copies()

    def take(self, mark: Mark, *, is_saved: bool) -> None:
        """Take a mark's checkpoint, just before the mark goes into the journal.

        `is_saved` says that a checkpoint function ran, so a mark with no file gets a warning.
        """
        if is_on_disk(mark):
            if not self._is_over:
                self._kept.add(mark)
        elif self._hold.writer == JOB and (is_saved or mark.path) and "://" not in str(mark.path):
            self._say_absent(mark)

    def lacks(self, mark: Mark) -> bool:
        """Whether a mark's checkpoint is neither in the bucket nor known to be whole here."""
        if self._shipment is None:
            self._worker.submit(self._opened).result()
        snapshot = self._kept.pending.get(mark.id)
        has_it = mark.id in self._kept.saved or bool(snapshot and not snapshot.is_dropped)
        return is_on_disk(mark) and not (has_it and file_of(mark, self._dir).exists())

    # The rounds

    def _tick(self) -> None:
        if not self.is_closing:
            self._try(self._round)

    def _round(self) -> None:
        shipment, began = self._opened(), time.monotonic()
        self._say_spoiled(shipment.send(settle=_SETTLING * self._period, seconds=self._period))
        self._rounds += 1
        if self._hold.writer == JOB:
            self._exchange(looks=self._rounds % _ROUNDS_PER_LOOK == 0)
        if time.monotonic() > began + self._period:  # it is behind
            self._worker.wake()

    def _last_round(self, gone: set[str]) -> None:
        if self._hold.writer == JOB:
            self._exchange(looks=False)
        self._say_spoiled(self._opened().finish(gone))

    def _exchange(self, *, looks: bool) -> None:
        """Exchange tags. If it `looks`, also fetch what scripts have appended, for the backends."""
        bucket = self._hold.bucket
        seen = bucket.list().tags if looks else self._seen
        changed = [key for key, tag in seen.items() if self._seen.get(key) != tag]
        scripts = [key for key in changed if (writer_of(key) or "").startswith("script")]
        for writer, head in layout.other_heads(bucket, scripts).items():
            if head.media:
                layout.fetch_media(bucket, self._dir)
            layout.fetch_files(bucket, self._dir, writer, head)
        if TAGS_FILE in changed or written_at(self._dir / TAGS_FILE) != self._tags_written:
            written = written_at(self._dir / TAGS_FILE)
            exchange_tags(bucket, self._dir, lambda message: self.warn(message, "tags"))
            self._tags_written = written
        self._seen = seen

    def _try(self, action: Callable[[], None]) -> bool:
        try:
            action()
        except HoldLost as error:
            self._failure, self._is_over = (error, 0.0), True
            self._worker.stop()
            self._hold.on_loss()
        except RunDeleted as error:
            self._failure, self._is_over = (error, 0.0), True
            self._worker.stop()
            self._unsent.note_deletion()
            self.warn(
                f"{error}. Nothing more is sent, and the run goes on in {self._dir}", "deleted"
            )
        except Exception as error:
            self._failure = error, self._failure[1] if self._failure else time.monotonic()
            if not isinstance(error, BucketError):  # it may have lost its place in the journal
                self._shipment = None
            if isinstance(error, ObjectsLost):
                self.warn(str(error), "objects lost")
            elif not self.is_closing and not self._worker.stopped:
                message = f"the bucket is not up to date ({error}). Training goes on, and what is"
                kind = "outage" if isinstance(error, BucketError) else type(error).__name__
                self.warn(f"{message} logged waits in {self._dir}", f"bucket {kind}")
        else:
            self._failure = None
        return self._failure is None

    def _say_spoiled(self, snapshots: list[Snapshot]) -> None:
        for snapshot in snapshots:
            if not snapshot.is_spoiled:
                self._say_absent(snapshot.mark)
                continue
            self.warn(
                f"{snapshot.source} was changed before it could be sent, so the bucket has no "
                f"checkpoint of epoch {snapshot.mark.epoch}. Save under a new name each time, or "
                "within the checkpoint function",
                "spoiled",
            )

    def _say_absent(self, mark: Mark) -> None:
        what = f"there is no file at {mark.path}" if mark.path else "its function returned no path"
        self.warn(
            f"the bucket has no checkpoint of epoch {mark.epoch}, as {what}. A checkpoint function "
            "must return the file or directory that it has written",
            "absent",
        )

    def _note_progress(self) -> None:
        if self._worker.stopped:
            raise LoggingError("the uploader has been stopped")
        self._worker.report_progress()

    # Ending

    def close(self, *, prunes_leftovers: bool = False) -> str | None:
        """Send the rest, for a limited time. Returns None, or a sentence on what is left."""
        self.is_closing, began, has_said = True, time.monotonic(), False
        last_round = partial(self._last_round, self._unsent.gone if prunes_leftovers else set())
        job = self._worker.submit(partial(self._try, last_round))
        try:
            while not ((is_done := job.wait(0.05)) and job.result()):
                if self._gives_up(began, has_failed=is_done):
                    return self._what_is_left()
                if is_done:
                    time.sleep(0.2)
                    job = self._worker.submit(partial(self._try, last_round))
                if not has_said and time.monotonic() > began + 3:
                    has_said = True
                    announce(f"Sending the rest to {self.address}")
            self._unsent.remove()
            return None
        finally:
            self.stop()

    def _gives_up(self, began: float, *, has_failed: bool) -> bool:
        """Whether `close` stops waiting: the hold is lost, the bucket stalls, or time is up."""
        settings, now = self._settings, time.monotonic()
        answered = max(self._hold.written_at + 1.5 * self._period, self._worker.worked_at)
        if has_failed and (failure := self._failure):
            answered = failure[1]
        is_stalled = now > max(answered, began) + settings.patience_secs
        return self._is_over or is_stalled or now > began + settings.upload_secs

    def _what_is_left(self) -> str:
        waiting = sum(not one.is_dropped for one in list(self._kept.pending.values()))
        what = f"{counted(waiting, 'checkpoint')} and the latest records" * bool(waiting)
        if self._failure:
            why = str(self._failure[0])
        elif self._worker.worked_at > time.monotonic() - self._settings.patience_secs:
            why = f"logging.upload_secs, {self._settings.upload_secs:g} s, is over"
        else:
            why = "it does not answer"
        return (
            f"{self.address} still lacks {what or 'the latest records and status'} ({why}). "
            "Nothing is lost while this disk is there. To send the rest, run: "
            f"composable-logs sync {shlex.quote(str(self._dir))}"
        )

    def stop(self) -> None:
        """Send nothing more. What is left is for `sync`, or for the next attempt."""
        if not self._unsent.is_left:
            self._worker.stop()
            self._hold.stop()
            self._kept.stop()
            gone: set[str] = set()
            with suppress(OSError):
                gone = self._kept.gone() | self._unsent.gone if self.is_closing else gone
            self._unsent.leave(gone)
        self.is_closing = False

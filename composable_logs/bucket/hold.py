"""Having the sole right to a head. It is taken and kept by conditional writes."""

import os
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import count

from composable_logs.bucket.client import Bucket, BucketError, Conflict, Missing, Stored
from composable_logs.bucket.head import JOB, Head, Holder, head_key
from composable_logs.core.errors import LoggingError, announce
from composable_logs.core.worker import Worker
from composable_logs.run.heartbeat import Life, is_running, judge, this_machine
from composable_logs.run.lock import RunInUse, in_use

#: The tokens of this process's holds, while their threads run.
_alive: set[str] = set()


class HoldLost(LoggingError):
    """Another process has the head now."""


class RunDeleted(LoggingError):
    """The head is gone from the bucket."""


class Hold:
    """The right to one writer's head. A write fails if another process has written meanwhile."""

    def __init__(self, bucket: Bucket, writer: str, stale_secs: float) -> None:
        self.bucket, self.writer = bucket, writer
        self.holder = Holder(uuid.uuid4().hex[:12], this_machine(), os.getpid(), stale_secs)
        #: The head as last sent. If that write has failed, it may have arrived all the same.
        self.head = Head(holder=self.holder)
        #: The attempt that its heads are of, from 1. 0 for a visit, and while a job is arriving.
        self.attempt = 0
        self._key = head_key(writer)
        self._version: dict[str, str] | None = None
        #: When the last write that succeeded began.
        self.written_at = 0.0
        #: Called from the heartbeat's thread, when it finds that another process has the head.
        self.on_loss: Callable[[], None] = lambda: None
        self._beats, self._numbers = 0, count(1)
        #: Why no more is written.
        self._end: LoggingError | None = None
        self._lock = threading.Lock()
        self._heartbeat = Worker("bucket heartbeat", self._beat, self.holder.beat_secs / 4)

    def create(self) -> bool:
        """Write the first head. Returns False if there is one already."""
        try:
            self.commit(self.head)
        except HoldLost:
            return False
        self.keep_alive()
        return True

    def take(self, attempt: int | None = None, *, may_create: bool = True) -> None:
        """Wait until the last holder is known to be gone, and go on from its head.

        A further rank gives its `attempt`, and takes the head from any earlier one at once.
        If there is no head, an empty one is made; without `may_create`, `RunDeleted` is raised.
        """
        watch = _Watch(str(self.bucket.address))
        while True:
            if (stored := self.bucket.find(self._key)) is None:
                if not may_create:
                    raise RunDeleted(f"there is no {self.bucket.address / self._key}")
                self.head, self._version = Head(holder=self.holder), None
            else:
                head = Head.parse(stored.data, self.bucket.address / self._key)
                if attempt is not None and head.attempt > attempt:
                    raise RunInUse(f"{self.bucket.address} has been resumed by a later launch")
                if attempt is None and not watch.is_free(head, stored):
                    continue
                self.head, self._version = head, stored.version
            self.attempt = 0 if self.writer == JOB else attempt or self.head.attempt
            with suppress(HoldLost):  # another was quicker, and is looked at next
                self.commit(self.head)
                self.keep_alive()
                return

    def keep_alive(self) -> None:
        """Start the heartbeat, on a thread of its own so that no long upload holds it up."""
        _alive.add(self.holder.token)
        self._heartbeat.wake()

    def commit(self, head: Head, *, lets_go: bool = False) -> None:
        holder = self.holder._replace(holds=not lets_go)
        self._write(replace(head, holder=holder, attempt=self.attempt))

    def new_key(self) -> str:
        """A folder for objects, which no writer has used or will use."""
        return f"{self.writer}/{self.holder.token}-{next(self._numbers)}"

    def let_go(self) -> None:
        """Mark the head as free, if the bucket answers. One that only took a name is deleted."""
        with suppress(LoggingError):
            if self.holder.token in _alive:
                self.commit(self.head, lets_go=True)
                if self.writer == JOB and not self.head.run:
                    self._heartbeat.stop()
                    self.bucket.delete([self._key])
        self.stop()

    def stop(self) -> None:
        """Write no more, and give no more signs of life."""
        _alive.discard(self.holder.token)
        self._end = self._end or LoggingError(f"this process has let go of {self.bucket.address}")
        self._heartbeat.stop()

    def _beat(self) -> None:
        try:
            if time.monotonic() - self.written_at > 1.1 * self.holder.beat_secs:
                self._write(None)
        except HoldLost as error:
            self._end = error
            self.stop()
            self.on_loss()
        except LoggingError:  # the uploader meets the same, and says so
            pass

    def _write(self, head: Head | None) -> None:
        """With no head, the last one is written again."""
        with self._lock:
            if self._end:
                raise self._end
            if head is None and self.head.holder != self.holder:
                return
            self.head, self._beats = head or self.head, self._beats + 1
            data, began = self.head.dump(self._beats), time.monotonic()
            for _ in range(3):
                try:
                    self._version = self.bucket.swap(self._key, data, self._version)
                except (Conflict, Missing):
                    self._version = self._own_version()
                else:
                    self.written_at = began
                    return
            raise BucketError(f"{self.bucket.address} refuses conditional writes that should pass")

    def _own_version(self) -> dict[str, str] | None:
        """The stored head's version, if it is ours: a write may arrive and its answer be lost."""
        if (stored := self.bucket.find(self._key)) is None:
            if self._version:
                raise RunDeleted(f"{self.bucket.address / self._key} has been deleted")
            return None
        if self.holder.token.encode() not in stored.data or not self._is_ours(stored):
            raise HoldLost(f"{self.bucket.address} was taken over by another process")
        return stored.version

    def _is_ours(self, stored: Stored) -> bool:
        holder = Head.parse(stored.data, self.bucket.address).holder
        return holder is not None and holder.token == self.holder.token


class _Watch:
    """A watch on a head, which tells whether its holder lives by the rule for a local lock."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._seen: dict[str, str] | None = None
        self._since = self._began = time.monotonic()
        self._has_said = False

    def is_free(self, head: Head, stored: Stored) -> bool:
        """Whether the head may be taken. Before it says no, it sleeps a little."""
        holder, now = head.holder, time.monotonic()
        if holder is None or not holder.holds or is_void(holder):
            return True
        has_beaten = self._seen not in (None, stored.version)
        if self._seen != stored.version:
            self._seen, self._since = stored.version, now
        age = time.time() - stored.written - 1  # the bucket's clock gives whole seconds
        life = judge(holder, age=age, still_for=now - self._since, has_beaten=has_beaten)
        if life is Life.ALIVE and now > self._began + 2:  # a job that is closing gets 2 s
            raise in_use(self._address)
        if life is not Life.DEAD:
            if now > self._began + 1 and not self._has_said:
                self._has_said = True
                announce(
                    f"Waiting up to {holder.stale_secs:g} s to be sure that the job which was "
                    f"writing {self._address} is dead"
                )
            time.sleep(min(holder.beat_secs / 2, 1.0))
        return life is Life.DEAD


def is_void(holder: Holder) -> bool:
    """Whether this machine knows for sure that the process does not hold the head."""
    if holder.machine != this_machine():
        return False
    return holder.token not in _alive if holder.pid == os.getpid() else not is_running(holder.pid)

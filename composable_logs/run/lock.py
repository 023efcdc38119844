"""The lock that says a process is writing a run.

It rests on heartbeats. `flock` is taken too where there is one: it keeps a run for a job that is
only paused, and it is all that earlier releases know.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Literal

from composable_logs.core import fence
from composable_logs.core.errors import LoggingError, announce
from composable_logs.core.fence import Fence
from composable_logs.host import forks
from composable_logs.run.heartbeat import STALE_SECS, Claim, Heartbeat, Life, Watch, claims_to

FILE_NAME = ".lock"
#: A job that is dying, or closing, gets so long to let go.
_GRACE_SECS = 2.0

_held: set["RunLock"] = set()


class RunInUse(LoggingError):
    """A live job is writing the run."""


def in_use(run: object, *, by_this_process: bool = False) -> RunInUse:
    return RunInUse(
        f"{run} is in use: a live process is still running it. "
        + ("It is this one: close" if by_this_process else "Stop that process, or close")
        + " its logger before you resume the run. To add results to it meanwhile, "
        "use logging.append_to"
    )


class RunLock:
    """This process's lock on a run, taken at once and held until `release`.

    A job's lock keeps out all others. A `visitor` only takes appended records into the run: a job
    that starts waits for it, and it does not make the run look alive.
    """

    def __init__(
        self, directory: Path, *, visitor: bool = False, stale_secs: float = STALE_SECS
    ) -> None:
        self._directory, self._is_visitor = directory, visitor
        self._deadline = time.monotonic() + (0 if visitor else _GRACE_SECS)
        self._has_said = False
        self._file = (directory / FILE_NAME).open("a+b")
        try:
            while not _flock(self._file, "shared" if visitor else "alone"):
                self._meet_flock()
                time.sleep(0.02)
            role = "visit" if visitor else "job"
            self._heartbeat = _take(Claim.new(directory / FILE_NAME, role, stale_secs), self._meet)
        except BaseException:
            self._file.close()
            raise
        #: What tells this holder from all others.
        self.token = self._heartbeat.claim.token
        self.fence = Fence(directory, self._heartbeat.is_standing)
        _held.add(self)

    def release(self) -> None:
        if self in _held:
            _held.discard(self)
            self.fence.remove()
            self._heartbeat.end()
            self._file.close()

    def _meet_flock(self) -> None:
        if time.monotonic() >= self._deadline:
            if self._is_visitor or _job_has_flock(self._directory):
                raise self._in_use()
            self._say_that_a_visitor_is_in()

    def _meet(self, other: Claim, life: Life) -> None:
        if time.monotonic() < self._deadline:
            return
        if other.role != "job":
            self._say_that_a_visitor_is_in()
        elif life is Life.ALIVE:
            raise self._in_use()
        elif time.monotonic() > self._deadline + 3 * other.beat_secs:
            self._say(
                f"Waiting up to {other.stale_secs:g} s to be sure that the job which was writing "
                f"{self._directory} is dead"
            )

    def _say_that_a_visitor_is_in(self) -> None:
        self._say(f"Waiting for a script to finish appending to {self._directory}")

    def _say(self, message: str) -> None:
        if not self._has_said:
            self._has_said = True
            announce(message)

    def _in_use(self) -> RunInUse:
        here = any(lock._directory == self._directory for lock in _held)
        return in_use(self._directory, by_this_process=here)


def is_locked(directory: Path) -> bool:
    """Whether a job holds the lock."""
    with suppress(OSError):
        if _job_has_flock(directory):
            return True
        jobs = (claim for claim in claims_to(directory / FILE_NAME) if claim.role == "job")
        return any(claim.seems_alive() for claim in jobs)
    return False


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for a lock on a file. It is free again when this process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file, ExitStack() as undo:
        _flock(file, "waiting")
        undo.callback(_flock, file, "free")  # closing would not do, if a worker was forked
        undo.callback(_take(Claim.new(path, "job", STALE_SECS), lambda *_: None).end)
        yield


def _take(own: Claim, meet: Callable[[Claim, Life], None]) -> Heartbeat:
    """Wait until ours is the only claim. `meet` hears of those in the way, and may raise.

    Each process makes its claim before it looks for others', so two never both see none.
    """
    watch = Watch()
    while True:
        others = {claim: watch.life_of(claim) for claim in claims_to(own.lock)}
        for claim, life in others.items():
            if life is not Life.DEAD:
                meet(claim, life)
        if all(life is Life.DEAD for life in others.values()):
            _evict(list(others))
            heartbeat = Heartbeat(own)
            if all(claim.token == own.token for claim in claims_to(own.lock)):
                return heartbeat
            heartbeat.end()
        # Not `random.uniform`, which would move the program's own random state.
        time.sleep(random.SystemRandom().uniform(0.02, 0.1))


def _evict(dead: list[Claim]) -> None:
    """Remove the claims. A holder that was only paused is given time to notice before it writes."""
    for claim in dead:
        claim.path.unlink(missing_ok=True)
    if not all(claim.is_void() for claim in dead):
        time.sleep(2 * fence.TRUSTED_SECS)


def _job_has_flock(directory: Path) -> bool:
    try:
        with (directory / FILE_NAME).open("rb") as file:
            return not _flock(file, "shared")
    except OSError:
        return False


def _flock(file: IO[bytes], how: Literal["alone", "shared", "waiting", "free"]) -> bool:
    """False if another process is in the way. Where there is no `flock`, none ever is."""
    with suppress(ImportError, OSError):
        import fcntl

        flags = {
            "alone": fcntl.LOCK_EX | fcntl.LOCK_NB,
            "shared": fcntl.LOCK_SH | fcntl.LOCK_NB,
            "waiting": fcntl.LOCK_EX,
            "free": fcntl.LOCK_UN,
        }
        try:
            fcntl.flock(file, flags[how])
        except BlockingIOError:
            return False
    return True


def _let_go() -> None:
    # A forked worker shares the flock, and might outlive a parent that is killed.
    while _held:
        _held.pop()._file.close()
    fence.remove_all()


forks.call_in_workers(_let_go)

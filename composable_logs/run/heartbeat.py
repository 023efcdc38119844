"""Who is alive, told with neither `flock` nor a shared host.

A process that holds a lock keeps an empty file beside it, its claim, and touches that file again
and again. The claim's name says who it is, so that making one takes one step and no room.
"""

import hashlib
import os
import re
import socket
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Protocol

from composable_logs.core.worker import Worker

STALE_SECS = 30.0
_NAME = re.compile(r"-(job|visit)-([0-9a-f]{12})-(\d+)-(\d+)-(\d+)ms-([0-9a-f]{12})")


class Claim(NamedTuple):
    """One process's claim to a lock."""

    lock: Path
    #: `job`, or `visit` for one that does not make a run look alive.
    role: str
    machine: str
    pid: int
    #: Of the lock's directory. It gives away a claim that was copied along with its run.
    inode: int
    #: After so long with no beat, it is taken for dead.
    stale_secs: float
    token: str

    @classmethod
    def new(cls, lock: Path, role: str, stale_secs: float) -> "Claim":
        who = this_machine(), os.getpid(), lock.parent.stat().st_ino
        return cls(lock, role, *who, stale_secs, uuid.uuid4().hex[:12])

    @property
    def path(self) -> Path:
        words = self.role, self.machine, self.pid, self.inode, f"{self.stale_secs * 1000:.0f}ms"
        return self.lock.with_name("-".join(map(str, (self.lock.name, *words, self.token))))

    @property
    def beat_secs(self) -> float:
        return min(self.stale_secs / 10, 1.0)

    def last_beat(self) -> float | None:
        """None if the claim is gone. The file is opened, as NFS answers `stat` from a cache."""
        try:
            with self.path.open("rb") as file:
                return os.fstat(file.fileno()).st_mtime
        except FileNotFoundError:
            return None

    def is_void(self) -> bool:
        """Whether this machine knows for sure that the process does not hold the lock."""
        if self.machine != this_machine():
            return False
        return self.inode != self.lock.parent.stat().st_ino or not is_running(self.pid)

    def seems_alive(self) -> bool:
        """At a glance, by this machine's clock. Good for showing a status, not for taking a run."""
        beat = None if self.is_void() else self.last_beat()
        return beat is not None and time.time() - beat < self.stale_secs


def claims_to(lock: Path) -> Iterator[Claim]:
    for name in os.listdir(lock.parent):
        if name.startswith(lock.name) and (found := _NAME.fullmatch(name, len(lock.name))):
            role, machine, pid, inode, millis, token = found.groups()
            yield Claim(lock, role, machine, int(pid), int(inode), int(millis) / 1000, token)


class Life(Enum):
    """What watching a claim has shown so far."""

    ALIVE = auto()
    DEAD = auto()
    UNSURE = auto()


class Beating(Protocol):
    """Whatever gives signs of life."""

    @property
    def stale_secs(self) -> float: ...

    @property
    def beat_secs(self) -> float: ...


def judge(claim: Beating, *, age: float, still_for: float, has_beaten: bool) -> Life:
    """Whether a claim's holder lives, given the `age` of its last beat and how long we have seen no
    new one, `still_for`.

    The age compares two machines' clocks, which may disagree. So it only shortens the wait.
    """
    if still_for > claim.stale_secs or (age > claim.stale_secs and still_for > 3 * claim.beat_secs):
        return Life.DEAD
    return Life.ALIVE if has_beaten and still_for <= 3 * claim.beat_secs else Life.UNSURE


class Watch:
    """An observer of claims, which remembers when it saw each of them beat."""

    def __init__(self) -> None:
        self._seen: dict[Claim, tuple[float, float, bool]] = {}

    def life_of(self, claim: Claim) -> Life:
        now = time.monotonic()  # before the look, so that a pause of ours is not held against it
        if (beat := None if claim.is_void() else claim.last_beat()) is None:
            return Life.DEAD
        before = self._seen.get(claim)
        if before is None or before[0] != beat:
            self._seen[claim] = beat, time.monotonic(), before is not None
        _, since, has_beaten = self._seen[claim]
        return judge(claim, age=time.time() - beat, still_for=now - since, has_beaten=has_beaten)


class Heartbeat:
    """This process's claim, made at once and then touched from a thread of its own."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self._path = claim.path
        self._path.touch(exist_ok=False)
        self._beat_at = time.time()
        self._worker = Worker("heartbeat", self._beat_quietly, claim.beat_secs)
        self._worker.wake()

    def is_standing(self) -> bool:
        """False once another process has removed the claim. It beats, if that is overdue."""
        try:
            if abs(time.time() - self._beat_at) > 2 * self.claim.beat_secs:
                self._beat()
            else:
                self._path.stat()
        except FileNotFoundError:
            return not self.claim.lock.exists()  # a run that was moved is not taken over
        return True

    def end(self) -> None:
        self._worker.stop()
        with suppress(OSError):  # it goes stale
            self._path.unlink()

    def _beat(self) -> None:
        began = time.time()
        os.utime(self._path)
        self._beat_at = began

    def _beat_quietly(self) -> None:
        with suppress(OSError):  # the next write finds out what is wrong
            self._beat()


def this_machine() -> str:
    """Alike for two processes only if each can see the other's pid."""
    facts = [socket.gethostname()]
    with suppress(OSError):  # Linux tells two boots, and two containers, of one name apart
        facts.append(Path("/proc/sys/kernel/random/boot_id").read_text("ascii"))
        facts.append(os.readlink("/proc/self/ns/pid"))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def is_running(pid: int) -> bool:
    if sys.platform == "win32":  # where signal 0 is Ctrl-C
        return True
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # it is another user's
        return True
    with suppress(OSError):  # one that has died keeps its pid until its parent asks how
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:1] != [b"Z"]
    return True

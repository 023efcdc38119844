"""Keeps a process from writing into a run that another job has taken over.

A job that stands still for long is taken for dead. If it comes back, each of its threads is in the
middle of something. So whatever writes into a run first calls `check`, as late as it can.
"""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from composable_logs.core.errors import LoggingError
from composable_logs.core.worker import on_a_worker

#: For so long, an answer is used again. Whoever takes a run over waits longer before it writes.
TRUSTED_SECS = 0.05

_fences: list["Fence"] = []


class TakenOver(LoggingError):
    """Another job has the run that this one was writing."""


class Fence:
    """Stands around one run's files until it is removed. `is_ours` asks the file system."""

    def __init__(self, run_dir: Path, is_ours: Callable[[], bool]) -> None:
        self.dir = run_dir
        self.is_lost = False
        #: Called when the loss is noticed, on the thread that notices it.
        self.on_loss: Callable[[], None] = lambda: None
        self._is_ours = is_ours
        self._asked_at = time.time()  # the monotonic clock stops while a machine sleeps
        #: Once it has been lost and removed: the threads that may still be about to write.
        self._stragglers: list[threading.Thread] | None = None
        _fences.append(self)

    def holds(self) -> bool:
        if not self.is_lost and abs((now := time.time()) - self._asked_at) > TRUSTED_SECS:
            if self._is_ours():
                self._asked_at = now
            else:
                self.lose()
        return not self.is_lost

    def lose(self) -> None:
        self.is_lost = True
        self.on_loss()

    def error(self) -> TakenOver:
        return TakenOver(
            f"{self.dir} was taken over by another process, as this one had given no sign of life "
            "for too long. Nothing more is written from here. If the job was only paused, raise "
            "logging.stale_secs"
        )

    def remove(self) -> None:
        """One that was lost goes on stopping those of our threads that are running now."""
        if self.is_lost:
            self._stragglers = self._stragglers or threading.enumerate()
        elif self in _fences:
            _fences.remove(self)

    def stops_this_thread(self) -> bool:
        if self._stragglers is None:
            return self.is_lost
        return on_a_worker() and threading.current_thread() in self._stragglers


def check(path: Path) -> None:
    """Raise `TakenOver` if the path is part of a run that this process has lost.

    A run's files under other roots are in directories of the run's name.
    """
    if all(fence.holds() for fence in _fences[:]):
        return
    named = [fence for fence in _fences if fence.dir.name in path.parts]
    around = [fence for fence in named if path.is_relative_to(fence.dir)] or named
    if around and around[-1].stops_this_thread():  # the last: it may have resumed the run since
        raise around[-1].error()


def is_ours(path: Path) -> bool:
    try:
        check(path)
    except TakenOver:
        return False
    return True


def remove_all() -> None:
    _fences.clear()

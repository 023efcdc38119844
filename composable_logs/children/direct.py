"""A child that takes one record at a time, and is called at once on the caller's thread."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from composable_logs.children.child import Child
from composable_logs.children.health import ChildHealth
from composable_logs.core.record import Record
from composable_logs.host.status import raised_by_a_handler

_OUTLOOK = "it will be tried again, and what it misses is listed in run.json"


class DirectChild:
    """The console, or another library's logger. It cannot be rewound, and never catches up."""

    def __init__(self, child: Child, health: ChildHealth) -> None:
        self.child, self.backend, self.health = child, child.backend, health
        self._lock = threading.RLock()

    def append(self, record: Record) -> None:
        if self.health.working:
            self.call(self.backend.append, [record], at_stake=[record])
        elif self.health.resting():
            self.health.lose([record])
            self.health.apply_policy()
        elif self.call(self.backend.append, [record], at_stake=[record]):
            self.health.recover()

    def tick(self) -> None:
        """From the clock's thread, unless the child is busy."""
        if self.health.working and self._lock.acquire(blocking=False):
            try:
                self.call(self.backend.tick)
            finally:
                self._lock.release()

    def call(
        self, action: Callable[..., object], *arguments: Any, at_stake: Sequence[Record] = ()
    ) -> bool:
        """Call the backend under its error policy. Returns whether that worked."""
        began = time.monotonic()
        try:
            with self._lock:
                action(*arguments)
        except Exception as error:
            if raised_by_a_handler(error):
                raise
            self.health.fail(error, time.monotonic() - began, _OUTLOOK)
            self.health.lose(at_stake)
            return False
        return True

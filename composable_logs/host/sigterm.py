"""SIGTERM: write what has been logged, and then let the signal do what it would have done."""

import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from composable_logs.host.forks import call_at_forks

#: How long the main thread gets to run the handler before another thread ends the runs.
_MAIN_THREAD_SECS = 1.0
CLOSER_THREAD = "SIGTERM closer"


class SigtermWatch:
    """Our handler, and a thread that ends the process if the main thread cannot.

    Python runs a handler only between two steps of the main thread, which a long C call puts off.
    The thread hears of the signal through Python's wake-up descriptor, if that is free.
    """

    def __init__(
        self,
        end_runs: Callable[[], None],
        flush_runs: Callable[[], None],
        is_stuck: Callable[[float], bool],
    ) -> None:
        """`is_stuck` is given the moment of the signal, or the end of a pause that came after."""
        self._end_runs, self._flush_runs, self._is_stuck = end_runs, flush_runs, is_stuck
        #: True while the app's own handler runs, and for good if that raises.
        self.app_is_stopping = False
        self._previous: Any = signal.SIG_DFL
        self._pipe: tuple[int, int] | None = None
        self._ending = threading.Lock()
        self._masks = threading.local()
        call_at_forks(
            before=self._hold_signal,
            after_in_parent=self._release_signal,
            after_in_child=self._after_fork,
        )

    def watch(self) -> None:
        current = signal.getsignal(signal.SIGTERM)
        if not _in_main_thread() or current in (self._handle, signal.SIG_IGN, None):
            return
        self._previous = signal.signal(signal.SIGTERM, self._handle)
        if self._pipe is None:
            self._pipe = os.pipe()
            os.set_blocking(self._pipe[1], False)
            name, arguments = "composable_logs sigterm", (self._pipe[0],)
            threading.Thread(target=self._listen, args=arguments, name=name, daemon=True).start()
        if (other := signal.set_wakeup_fd(self._pipe[1], warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(other)  # an event loop's

    def unwatch(self) -> None:
        if not _in_main_thread():
            return
        if signal.getsignal(signal.SIGTERM) == self._handle:
            signal.signal(signal.SIGTERM, self._previous)
        if self._pipe and (other := signal.set_wakeup_fd(-1)) not in (-1, self._pipe[1]):
            signal.set_wakeup_fd(other)

    def _would_have_killed(self) -> bool:
        # A handler that was set after ours may call ours as one of several, and then decides.
        return self._previous is signal.SIG_DFL and signal.getsignal(signal.SIGTERM) == self._handle

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._would_have_killed():
            if self._pipe:
                os.write(self._pipe[1], bytes([number]))
            if not self._ending.acquire(blocking=False):  # a second signal, or the thread is at it
                return
            try:
                self._end_runs()
            finally:
                signal.signal(number, signal.SIG_DFL)
                os.kill(os.getpid(), number)
            return
        self._flush_runs()
        if callable(self._previous):
            self.app_is_stopping = True
            self._previous(number, frame)
            self.app_is_stopping = False

    def _listen(self, descriptor: int) -> None:
        while signals := os.read(descriptor, 256):
            if signal.SIGTERM in signals and (self._ending.locked() or self._would_have_killed()):
                self._see_to_the_end()

    def _see_to_the_end(self) -> None:
        counts_from = time.monotonic()
        if _sleeps_through_a_pause(_MAIN_THREAD_SECS):
            counts_from = time.monotonic()
        closer = threading.Thread(target=self._end_runs, name=CLOSER_THREAD, daemon=True)
        if ours := self._ending.acquire(blocking=False):
            closer.start()
        while (not ours or closer.is_alive()) and not self._is_stuck(counts_from):
            if _sleeps_through_a_pause(0.05):
                counts_from = time.monotonic()
        os._exit(128 + signal.SIGTERM)  # only the main thread can give the signal its default

    # A worker inherits the wake-up descriptor. A SIGTERM that it got before it had let go of that
    # would be taken for its parent's.

    def _hold_signal(self) -> None:
        self._masks.before = self._pipe and signal.pthread_sigmask(
            signal.SIG_BLOCK, [signal.SIGTERM]
        )

    def _release_signal(self) -> None:
        if self._masks.before is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, self._masks.before)

    def _after_fork(self) -> None:
        self.unwatch()
        for descriptor in self._pipe or ():
            os.close(descriptor)
        self._pipe, self._ending = None, threading.Lock()
        self._release_signal()


def _sleeps_through_a_pause(seconds: float) -> bool:
    """Sleep, and say whether the whole process has stood still meanwhile, as when suspended."""
    began = time.monotonic()
    time.sleep(seconds)
    return time.monotonic() - began > seconds + 1


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()

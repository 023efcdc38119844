"""A thread that does jobs in order.

Python runs signal handlers on the main thread only, so none can cut into a job. Handing one over
and waiting for it take no lock that the caller could already hold, so a handler may do both.
"""

import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_SECS = 2.0
_PREFIX = "composable_logs "


def on_a_worker() -> bool:
    """Whether the calling thread is one of ours, which must never wait for another."""
    return threading.current_thread().name.startswith(_PREFIX)


class Job:
    """One call that a worker is to make, and then its outcome."""

    def __init__(self, action: Callable[[], Any]) -> None:
        self.done = False
        self._action = action
        self._result: Any = None
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()

    def run(self) -> None:
        try:
            self._result = self._action()
        except BaseException as error:
            self._error = error
        self.done = True
        self._running.release()

    def wait(self, seconds: float) -> bool:
        """Whether it is done, at the latest after so long."""
        if not self.done and self._running.acquire(timeout=seconds):
            self._running.release()
        return self.done

    def result(self) -> Any:
        """Wait without limit, and return what the call returned or raise what it raised."""
        while not self.wait(0.05):
            pass
        if self._error is not None:
            raise self._error
        return self._result


class Worker:
    """Runs jobs, and runs `routine` when it is woken and at least once in `period` seconds.

    `routine` must not raise. With no period, the thread ends when it is idle and is started again
    by the next job.
    """

    def __init__(self, name: str, routine: Callable[[], None], period: float | None) -> None:
        self.period = period
        self.stopped = False
        #: When the thread last began or ended a piece of work.
        self.progress_at = time.monotonic()
        #: The same, for jobs only.
        self.worked_at = self.progress_at
        self._working = self._in_job = False
        self._name = _PREFIX + name
        self._routine = routine
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._alive = threading.Lock()
        self._woken = False

    def submit(self, action: Callable[[], Any]) -> Job:
        job = Job(action)
        self._put(job)
        return job

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            self._put(None)

    def report_progress(self) -> None:
        self.progress_at = time.monotonic()
        if self._in_job:
            self.worked_at = self.progress_at

    def is_slow(self) -> bool:
        """Whether the thread has been at one piece of work for a second."""
        return self._working and time.monotonic() - self.progress_at > 1

    def stop(self) -> None:
        """Begin no more routines. The thread ends once the jobs that it has are done."""
        self.stopped = True
        self._jobs.put(None)

    def _put(self, job: Job | None) -> None:
        self._jobs.put(job)
        if not self._alive.locked():
            threading.Thread(target=self._run, name=self._name, daemon=True).start()

    def _run(self) -> None:
        while not self._jobs.empty() and self._alive.acquire(blocking=False):
            try:
                self._work()
            finally:
                self._alive.release()

    def _work(self) -> None:
        due = time.monotonic() + (self.period or _IDLE_SECS)
        while not (self.stopped and self._jobs.empty()):
            try:
                wait = max(due - time.monotonic(), 0) if self.period else _IDLE_SECS
                job = self._jobs.get(timeout=wait)
            except Empty:
                if not self.period:
                    return
                job = None
            self._working, self._in_job = True, job is not None
            self.report_progress()
            if job is not None:
                job.run()
                self.report_progress()
                self._in_job = False
            if not self.stopped and (job is None or (self.period and time.monotonic() >= due)):
                self._woken = False
                due = time.monotonic() + (self.period or _IDLE_SECS)
                self._routine()
            self._working = False
            self.report_progress()

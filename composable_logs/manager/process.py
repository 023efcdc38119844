"""Open runs and the life of the process: exit, SIGTERM and fork."""

import atexit
import os
import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any, Protocol

from composable_logs.core.backend import Status
from composable_logs.core.errors import warn
from composable_logs.manager.exits import ExitWatch


class OpenRun(Protocol):
    def close(self, status: Status) -> None: ...

    def on_sigterm(self) -> None:
        """SIGTERM has come, and the app's own handler decides what follows."""

    def before_fork(self) -> None: ...

    def after_fork(self) -> None:
        """Called in the new process."""


_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_open: list[OpenRun] = []
_previous_handler: Any = signal.SIG_DFL
_stopping = False
_exits = ExitWatch()


def register(run: OpenRun) -> None:
    global _previous_handler
    if not _open:
        _exits.watch()
        atexit.unregister(_at_exit)
        atexit.register(_at_exit)  # the last to register runs first, while libraries still work
        if "multiprocessing.util" in sys.modules:  # its workers leave without running atexit
            util = sys.modules["multiprocessing.util"]
            if util.process.parent_process():
                util.Finalize(None, _at_exit, exitpriority=100)
        current = signal.getsignal(signal.SIGTERM)
        if _in_main_thread() and current not in (_on_sigterm, signal.SIG_IGN, None):
            _previous_handler = signal.signal(signal.SIGTERM, _on_sigterm)
    _open.append(run)


def unregister(run: OpenRun) -> None:
    if run in _open:
        _open.remove(run)
    if not _open:
        _exits.unwatch()
    if not _open and _in_main_thread() and signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, _previous_handler)


def open_runs() -> list[OpenRun]:
    return list(_open)


def close_all(runs: list[OpenRun], status: Status) -> None:
    """For runs that their owner left open. There is nobody to raise an error to."""
    for run in runs:
        try:
            run.close(status)
        except Exception as error:
            warn(f"a run could not be closed cleanly: {error}")


def status_after(error: BaseException | None, *, signalled: bool = False) -> Status:
    """How a run ended, given the exception that is on its way out, if any."""
    if error is None or isinstance(error, GeneratorExit):
        return "finished"
    # Trainers turn Ctrl-C and SIGTERM into a SystemExit.
    stopped = isinstance(error, SystemExit) and (
        error.code in (128 + signal.SIGINT, 128 + signal.SIGTERM)
        or isinstance(error.__context__, KeyboardInterrupt)
        or type(error).__name__ == "SIGTERMException"
    )
    if signalled or stopped or isinstance(error, KeyboardInterrupt) or _from_a_handler(error):
        return "interrupted"
    return "finished" if isinstance(error, SystemExit) and not error.code else "failed"


def _from_a_handler(error: BaseException) -> bool:
    """Whether a signal handler raised it, as a launcher's does when its job is pre-empted."""
    handlers = {getattr(signal.getsignal(n), "__code__", None) for n in _STOP_SIGNALS}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _at_exit() -> None:
    # At a prompt, the last traceback is one that the user has long since got past.
    unhandled = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    status = (
        "interrupted"
        if _stopping
        else status_after(sys.exception() or unhandled or _exits.ending())
    )
    close_all(open_runs(), status)


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    global _stopping
    # A handler that was set after ours may call ours as one of several, and then decides.
    if _previous_handler is signal.SIG_DFL and signal.getsignal(number) is _on_sigterm:
        try:
            close_all(open_runs(), "interrupted")
        finally:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
        return
    for run in open_runs():
        run.on_sigterm()
    if callable(_previous_handler):
        _stopping = True  # stays so if the handler raises, as `sys.exit` does
        _previous_handler(number, frame)
        _stopping = False


def _before_fork() -> None:
    for run in open_runs():
        run.before_fork()


def _after_fork() -> None:
    for run in open_runs():
        run.after_fork()
        unregister(run)


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)

"""The runs that are open in this process, and ending them when it ends."""

import atexit
import sys
from typing import Protocol

from composable_logs.core.backend import Status
from composable_logs.core.errors import warn
from composable_logs.host import forks
from composable_logs.host.exits import ExitWatch
from composable_logs.host.sigterm import SigtermWatch
from composable_logs.host.status import status_after


class OpenRun(Protocol):
    """What the process needs of an attempt."""

    def close(self, status: Status, error: BaseException | None = None) -> None: ...

    def on_sigterm(self) -> None:
        """SIGTERM has come, and the app's own handler decides what follows."""

    def is_stuck(self, since: float) -> bool:
        """Whether it has got nowhere, since a moment, for longer than its patience."""


_open: list[OpenRun] = []
#: Those of them that have `logging.process_hooks`.
_hooked: list[OpenRun] = []


def register(run: OpenRun, *, hooks: bool) -> None:
    if hooks and not _hooked:
        _exits.watch()
        _sigterm.watch()
        atexit.unregister(close_at_exit)
        atexit.register(close_at_exit)  # the last to register runs first, while libraries work
        if "multiprocessing.util" in sys.modules:  # its workers leave without running atexit
            util = sys.modules["multiprocessing.util"]
            if util.process.parent_process():
                util.Finalize(None, close_at_exit, exitpriority=100)
    _open.append(run)
    _hooked.extend([run] * hooks)


def unregister(run: OpenRun) -> None:
    if run in _open:
        _open.remove(run)
    if run in _hooked:
        _hooked.remove(run)
        if not _hooked:
            _exits.unwatch()
            _sigterm.unwatch()


def open_runs() -> list[OpenRun]:
    return list(_open)


def close_all(runs: list[OpenRun], status: Status, cause: BaseException | None = None) -> None:
    """For runs that their owner left open. There is nobody to raise an error to."""
    for run in runs:
        try:
            run.close(status, cause)
        except Exception as error:
            warn(f"a run could not be closed cleanly: {error}")


def close_at_exit() -> None:
    # At a prompt, the last traceback is one that the user has long since got past.
    unhandled = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    cause = sys.exception() or unhandled or _exits.ending()
    status = "interrupted" if _sigterm.app_is_stopping else status_after(cause)
    close_all(list(_hooked), status, cause)


def _flush_all() -> None:
    for run in list(_hooked):
        run.on_sigterm()


def _forget_all() -> None:
    for run in open_runs():
        unregister(run)


_exits = ExitWatch()
_sigterm = SigtermWatch(
    end_runs=lambda: close_all(list(_hooked), "interrupted"),
    flush_runs=_flush_all,
    is_stuck=lambda since: bool(_hooked) and all(run.is_stuck(since) for run in list(_hooked)),
)
forks.call_in_workers(_forget_all)

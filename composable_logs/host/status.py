"""What an exception says about how a program is ending."""

import signal
import traceback
from types import FrameType

from composable_logs.core.backend import Status

_STOP_NAMES = "SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2"  # Windows has the first two
_STOP_SIGNALS = tuple(getattr(signal, name) for name in _STOP_NAMES if hasattr(signal, name))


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
    # A launcher's handler raises when its job is pre-empted.
    pre_empted = _passes_through_handler(error, _STOP_SIGNALS)
    if signalled or stopped or pre_empted or isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return "finished" if isinstance(error, SystemExit) and not error.code else "failed"


def raised_by_a_handler(error: BaseException) -> bool:
    """Whether a signal handler raised it, and not the code that the handler cut into."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(map(_was_given_its_caller, frames)) or _passes_through_handler(
        error, tuple(signal.Signals)
    )


def _passes_through_handler(error: BaseException, signals: tuple[signal.Signals, ...]) -> bool:
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signals}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def _was_given_its_caller(frame: FrameType) -> bool:
    """A handler of any kind, even one that has been removed, gets the frame that it interrupts."""
    return frame.f_back is not None and any(
        value is frame.f_back or (type(value) is tuple and any(v is frame.f_back for v in value))
        for value in frame.f_locals.values()
    )

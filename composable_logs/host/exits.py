"""Learning of `sys.exit`, whose code Python keeps from exit handlers.

It matters because Hydra, Lightning and others turn an exception into `sys.exit(1)`.
"""

import opcode
import sys
import threading
import traceback
from types import BuiltinFunctionType, TracebackType
from typing import NoReturn


class ExitWatch:
    """A stand-in for `sys.exit` while a run is open, which remembers its last call."""

    def __init__(self) -> None:
        self._real = sys.exit
        #: The last exit, and the way to it from the main module.
        self._last: tuple[SystemExit, TracebackType] | None = None

    def __call__(self, code: str | int | None = None, /) -> NoReturn:
        try:
            self._real(code)
        except SystemExit as error:
            if threading.current_thread() is threading.main_thread():
                way = None
                for frame, line in traceback.walk_stack(sys._getframe()):
                    # A frame that a signal has interrupted may be between two lines.
                    way = TracebackType(way, frame, frame.f_lasti, line or 0)
                    self._last = error, way
            raise

    def watch(self) -> None:
        if isinstance(sys.exit, BuiltinFunctionType):  # another library's stand-in might call ours
            self._real, sys.exit = sys.exit, self
        self._last = None

    def unwatch(self) -> None:
        if sys.exit is self:
            sys.exit = self._real

    def ending(self) -> SystemExit | None:
        """The last exit, unless it was caught: the main module then ran on to its end."""
        if self._last is None:
            return None
        error, way = self._last
        main = way.tb_frame
        returned = opcode.opname[main.f_code.co_code[main.f_lasti]].startswith("RETURN")
        return None if returned else error.with_traceback(way)

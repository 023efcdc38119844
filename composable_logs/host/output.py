"""Sending this process's standard output and error through another process."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_STREAMS = {"stdout": 1, "stderr": 2}
_WAIT_SECS = 10.0

#: One inside the other. If an outer one ends first, it passes the output on until the inner has.
_stack: list["Redirection"] = []


class Redirection:
    """Descriptors 1 and 2, pointed at a copier process until `end`.

    So the copier also gets what C code and children print. A terminal is replaced by another, so
    that programs still draw their bars and colours.
    """

    def __init__(self, command: Sequence[str], order: bytes) -> None:
        """The copier gets a socket, then each stream's reading end and its former target."""
        _flush()
        self._saved = {number: os.dup(number) for number in _STREAMS.values()}
        # One channel for two streams that go to one place keeps their order.
        channels = {
            number: _channel(number) for number in ([1] if os.path.sameopenfile(1, 2) else [1, 2])
        }
        side, self._side = os.pipe()
        self._socket, theirs = socket.socketpair()
        pairs = [end for n, (source, _) in channels.items() for end in (source, self._saved[n])]
        passed = [theirs.fileno(), *pairs, side]
        try:
            self._process = subprocess.Popen(
                [*command, *map(str, passed), "-1"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=passed,
                start_new_session=True,
            )
        finally:
            theirs.close()
            for source in (side, *(source for source, _ in channels.values())):
                os.close(source)
        threading.Thread(target=self._process.wait, daemon=True).start()
        self._socket.settimeout(_WAIT_SECS)
        if not self.tell(order):
            raise OSError("the process that copies the output did not start")
        for number in self._saved:
            os.dup2(channels.get(number, channels[1])[1], number)
        for _, sink in channels.values():
            os.close(sink)
        # In a notebook, Python's streams do not lead to the descriptors.
        apart = [name for name in _STREAMS if not _leads_to_a_descriptor(name)]
        self._copies = {name: _AlsoTo(getattr(sys, name), self._side) for name in apart}
        vars(sys).update(self._copies)
        self._has_ended = False
        _stack.append(self)

    def tell(self, order: bytes) -> bool:
        """Send the copier a line. Returns whether it has taken that and goes on."""
        with suppress(OSError):
            self._socket.sendall(order + b"\n")
            return bool(self._socket.recv(1))
        return False

    def end(self) -> None:
        _flush()
        self._has_ended = True
        for copy in self._copies.values():
            copy.descriptor = None
        while _stack and _stack[-1]._has_ended:
            _stack.pop()._put_back()
        os.close(self._side)
        with self._socket:
            self.tell(b"null")

    def _put_back(self) -> None:
        for name, copy in self._copies.items():
            if getattr(sys, name) is copy:
                setattr(sys, name, copy.stream)
        for number, saved in self._saved.items():
            os.dup2(saved, number)
            os.close(saved)


class _AlsoTo:
    """A text stream that also writes to a descriptor."""

    def __init__(self, stream: Any, descriptor: int) -> None:
        self.stream = stream
        self.descriptor: int | None = descriptor

    def write(self, text: str) -> Any:
        if self.descriptor is not None and isinstance(text, str):
            with suppress(OSError):
                os.write(self.descriptor, text.encode(errors="backslashreplace"))
        return self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def _channel(like: int) -> tuple[int, int]:
    """The reading and the writing end."""
    if not os.isatty(like):
        return os.pipe()
    import termios  # Windows lacks these two
    import tty

    source, sink = os.openpty()
    tty.setraw(sink)  # the real terminal does the line ends
    termios.tcsetwinsize(sink, termios.tcgetwinsize(like))
    return source, sink


def _leads_to_a_descriptor(name: str) -> bool:
    stream = getattr(sys, name)
    try:
        return stream is None or stream.fileno() in _STREAMS.values()
    except (AttributeError, OSError, ValueError):
        return False


def _flush() -> None:
    for name in _STREAMS:
        with suppress(AttributeError, OSError, ValueError, RuntimeError):
            getattr(sys, name).flush()

"""The process that passes a job's output on, and copies it to `output.log`.

It is a process so that it has the job's last words after a crash, and never waits for the GIL.
`host/output.py` starts it, with the descriptors of a socket and of the streams as its arguments.
"""

import codecs
import json
import os
import re
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from composable_logs.run.redact import Redactor
from composable_logs.run.secrets import Secrets

FILE_NAME = "output.log"
#: When the file outgrows the first, it keeps so much of its beginning and of its end.
_MOST_BYTES, _KEPT_HEAD, _KEPT_TAIL = 10 << 20, 1 << 20, 4 << 20
_LONGEST_LINE = 1 << 16
_CURSOR_UP = re.compile(r"\x1b\[\d*[AF]")
_CONTROLS = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[^\t -~\xa0-\U0010ffff]"
)


class Lines:
    """One stream's text as a terminal would leave it: a progress bar is its last state."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._open_line = ""

    def feed(self, data: bytes) -> list[str]:
        """The lines that have ended."""
        *ended, rest = (self._open_line + self._decoder.decode(data)).split("\n")
        redrawn_at = max(rest.rfind("\r", 0, -1), 0)
        self._open_line = rest[redrawn_at:][:_LONGEST_LINE]
        return [line for line in map(_as_left, ended) if line is not None]

    def end(self) -> list[str]:
        return self.feed(b"\n") if self._open_line else []


def _as_left(line: str) -> str | None:
    """None for a line that is only there to be drawn over, as a nested bar's."""
    *drawn_over, line = _CURSOR_UP.split(line)
    shown = _CONTROLS.sub("", line.rstrip("\r").rpartition("\r")[2][:_LONGEST_LINE])
    return None if drawn_over and not shown.strip() else shown


class OutputLog:
    """The file. If it cannot be written, the job's output still gets through."""

    def __init__(self, path: Path, redactor: Redactor) -> None:
        self._path, self._redactor = path, redactor

    def add(self, lines: list[str]) -> None:
        if lines:
            with suppress(OSError):
                with self._path.open("ab") as file:
                    file.write(self._redactor.text("\n".join(lines) + "\n").encode())
                    size = file.tell()
                if size > _MOST_BYTES:
                    self._shorten()

    def _shorten(self) -> None:
        data, draft = self._path.read_bytes(), self._path.with_name(f".{FILE_NAME}.draft")
        head, tail = data[:_KEPT_HEAD].rpartition(b"\n")[0], data[-_KEPT_TAIL:].partition(b"\n")[2]
        draft.write_bytes(
            head + b"\n[... lines are left out here, for the size limit ...]\n" + tail
        )
        draft.replace(self._path)


class Copier:
    """Reads each stream until all its writers have gone."""

    def __init__(self, job: socket.socket, targets: dict[int, int]) -> None:
        """`targets` has where each stream went before, or -1 if it is only for the file."""
        with job.makefile("rb") as file:
            order = json.loads(file.readline())
        job.sendall(b"!")
        redactor = Redactor(Secrets(order["secret_keys"], order["public_keys"]), order["values"])
        self._log: OutputLog | None = OutputLog(Path(order["path"]), redactor)
        self._job: socket.socket | None = job
        self._targets, self._lines = targets, {source: Lines() for source in targets}

    def run(self) -> None:
        while self._targets:
            job = [self._job.fileno()] if self._job else []
            ready = select.select([*self._targets, *job], [], [])[0]
            for source in self._targets.keys() & ready:
                self._copy(source)
            if self._job and job[0] in ready:
                self._hear(self._job)

    def _copy(self, source: int) -> None:
        try:
            data = os.read(source, 1 << 16)
        except OSError:  # how a terminal says that its last writer has gone
            data = b""
        rest = memoryview(data)
        with suppress(OSError):
            while rest and self._targets[source] >= 0:
                select.select([], [self._targets[source]], [])
                rest = rest[os.write(self._targets[source], rest) :]
        if self._log:
            self._log.add(self._lines[source].feed(data) if data else self._lines[source].end())
        if not data:
            del self._targets[source]

    def _hear(self, job: socket.socket) -> None:
        """The run has ended, or the job has died. Its subprocesses may go on printing."""
        self._job = None
        with job, suppress(OSError):
            if job.recv(1) and self._log:
                for _ in range(64):  # more than the streams can hold
                    for source in select.select(list(self._targets), [], [], 0)[0]:
                        self._copy(source)
                for lines in self._lines.values():
                    self._log.add(lines.end())
                self._log = None


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # a scheduler signals all of a job's processes
    descriptor, *pairs = map(int, sys.argv[1:])
    Copier(socket.socket(fileno=descriptor), dict(zip(pairs[::2], pairs[1::2], strict=True))).run()

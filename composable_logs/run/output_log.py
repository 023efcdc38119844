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
_MOST_BARS = 4
#: A line end, or the cursor going up.
_LINE_CHANGE = re.compile(r"(\n|\x1b\[\d{0,3}[AF])")
_CONTROLS = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[^\t -~\xa0-\U0010ffff]"
)


class Lines:
    """One stream's text as a terminal would leave it: a progress bar is its last state."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._line = ""
        #: Bars that have ended their lines. With nested bars, the cursor comes back up to them.
        self._above: list[str] = []

    def feed(self, data: bytes) -> list[str]:
        """The lines that can no longer change."""
        done: list[str] = []
        text, self._line = self._line + self._decoder.decode(data), ""
        for part in _LINE_CHANGE.split(text):
            if part == "\n":
                is_bar = "\r" in self._line.rstrip("\r") or (self._above and not self._line)
                self._above.append(self._line)
                settled = len(self._above) - (_MOST_BARS if is_bar else 0)
                done += [self._above.pop(0) for _ in range(settled)]
                self._line = ""
            elif _LINE_CHANGE.fullmatch(part):
                for _ in range(min(int(part[2:-1] or 1), _MOST_BARS)):
                    self._line = self._above.pop() if self._above else "\r"
            else:
                line = self._line + part
                self._line = line[max(line.rstrip("\r").rfind("\r"), 0) :][:_LONGEST_LINE]
        return [_CONTROLS.sub("", line) for line in done]

    def end(self) -> list[str]:
        lines, self._above, self._line = [*self._above, *filter(None, [self._line])], [], ""
        return [_CONTROLS.sub("", line) for line in lines]


class OutputLog:
    """`output.log`, masked and limited in size. An error in writing it is ignored."""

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
    """The loop that passes each stream on and into the log, until all its writers have gone."""

    def __init__(self, job: socket.socket, targets: dict[int, int]) -> None:
        """`targets` has where each stream went before, or -1 if it is only for the file."""
        self._log: OutputLog | None = None
        self._job: socket.socket | None = job
        self._targets, self._lines = targets, {source: Lines() for source in targets}

    def run(self) -> None:
        while self._targets:
            job = [self._job.fileno()] if self._job else []
            ready = select.select([*self._targets, *job], [], [])[0]
            if self._job and job[0] in ready:
                self._hear(self._job)
            else:
                for source in ready:
                    self._copy(source)

    def _copy(self, source: int) -> None:
        try:
            data = os.read(source, 1 << 16)
        except OSError:  # how a terminal says that its last writer has gone
            data = b""
        rest, has_ended = memoryview(data), not data
        try:
            while rest and self._targets[source] >= 0:
                select.select([], [self._targets[source]], [])
                rest = rest[os.write(self._targets[source], rest) :]
        except OSError as error:
            has_ended |= isinstance(error, BrokenPipeError)  # as after `| head`, so tell the job
        if self._log:
            lines = self._lines[source]
            self._log.add(lines.feed(data) + (lines.end() if has_ended else []))
        if has_ended:
            del self._targets[source]
            os.close(source)

    def _hear(self, job: socket.socket) -> None:
        """An order says where to write and what to mask, and `null` says that the run has ended."""
        with suppress(OSError, ValueError):
            with job.makefile("rb") as file:
                order = json.loads(file.readline())
            if order is not None:
                secrets = Secrets(order["secret_keys"], order["public_keys"])
                self._log = OutputLog(Path(order["path"]), Redactor(secrets, order["values"]))
                job.sendall(b"!")
                return
            self._end_log()
        job.close()  # also if the job has died. Its subprocesses may go on printing
        self._job = None

    def _end_log(self) -> None:
        for _ in range(64):  # more than the streams can hold
            for source in select.select(list(self._targets), [], [], 0)[0]:
                self._copy(source)
        if self._log:
            self._log.add([line for lines in self._lines.values() for line in lines.end()])
        self._log = None


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # a scheduler signals all of a job's processes
    descriptor, *pairs = map(int, sys.argv[1:])
    Copier(socket.socket(fileno=descriptor), dict(zip(pairs[::2], pairs[1::2], strict=True))).run()

"""A sender, seen from the process that starts it.

It is a process rather than a thread: the clients take seconds to import, hold the GIL while they
encode, and have calls that can only be ended by a kill.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from composable_logs.services.outbox import Outbox


class Sender:
    """The process that delivers one outbox, started at once.

    `live` says that this process is the job which writes the outbox. `environment` is added to the
    sender's own, and may hold credentials.
    """

    def __init__(
        self, outbox: Outbox, environment: Mapping[str, str] | None = None, *, live: bool
    ) -> None:
        self._outbox = outbox
        outbox.put_trouble(None)
        arguments = [outbox.dir, outbox.order().writer, os.getpid(), "live" if live else "once"]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "composable_logs.services", *map(str, arguments)],
            env={**os.environ, **(environment or {})},
            # With no terminal, no client can prompt or print a credential, and Ctrl-C reaches
            # only the job, which then has its status sent.
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def exit_code(self) -> int | None:
        return self._process.poll()

    def wait(self, seconds: float, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Wait for it to end, and kill it after `seconds` or if the wait raises."""
        deadline = time.monotonic() + seconds
        try:
            while self.exit_code() is None and time.monotonic() < deadline:
                meanwhile()
                time.sleep(0.01)
        finally:
            self.kill()

    def kill(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # it may be stuck in a network file system
            self._process.wait(1)

    def trouble(self) -> str | None:
        """Why it is not getting through, if that is known."""
        code = self.exit_code()
        died = f"the sender ended with exit code {code}" if code and code > 0 else None
        return self._outbox.trouble() or died

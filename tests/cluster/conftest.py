import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest


class Process(subprocess.Popen):
    def end(self, code=0):
        """All that it has printed."""
        output = self.communicate(timeout=280)[0]
        assert self.returncode == code, output[-4000:]
        return output

    def until(self, word):
        """The rest of the first line that starts with a word."""
        seen = []
        for line in self.stdout:
            if line.startswith(word):
                return line.removeprefix(word).strip()
            seen.append(line)
        raise AssertionError("".join(seen)[-4000:])


@pytest.fixture
def start():
    """Starts Python with `nodes` on its path. With `shell`, under a parent of its own."""
    started = []

    def start(*arguments, shell=False, **env):
        paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        env = os.environ | {key: str(value) for key, value in env.items()}
        env |= {"PYTHONPATH": os.pathsep.join(paths), "GLOO_SOCKET_IFNAME": "lo"}
        parent = ["sh", "-c", '"$@"; exit $?', "-"] if shell else []
        command = [*parent, sys.executable, "-u", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(Process(command, env=env, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGCONT)
            os.killpg(process.pid, signal.SIGTERM)  # torchrun then ends its workers
        process.wait(60)
        process.stdout.close()

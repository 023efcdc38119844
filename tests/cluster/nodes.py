"""Import this first to make a process one of another node, on a file system of some kind.

`NODE` is the host's name. `FLOCK` is `shared`, `missing`, or `local` to each node.
"""

import errno
import fcntl
import gc
import os
import signal
import socket
import sys
import time
from pathlib import Path


def _missing(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


def _local(file, flags, real=fcntl.flock, stand_ins={}):  # noqa: B006
    """Locks a file that only this node knows, for as long as the given one is open."""
    name = f"flock-{socket.gethostname()}-{os.fstat(file.fileno()).st_ino}"
    if file not in stand_ins:
        stand_ins[file] = Path(name).open("ab")  # noqa: SIM115
    for closed in [one for one in stand_ins if one.closed]:
        stand_ins.pop(closed).close()
    real(stand_ins[file], flags)


def wait_for(*names):
    deadline = time.monotonic() + 240
    while not all(map(os.path.exists, names)):
        assert time.monotonic() < deadline, f"no {names}"
        time.sleep(0.02)


def freeze_between_writes(idle):
    """Stand still until SIGCONT, with no thread in a write: one that has begun may still land.

    `idle` is a worker that is known to write nothing meanwhile.
    """
    from composable_logs.core.worker import Worker

    workers = [one for one in gc.get_objects() if type(one) is Worker and one is not idle]
    usual = sys.getswitchinterval()
    sys.setswitchinterval(60)  # so that no thread begins between the look and the signal
    time.sleep(0.02)
    while any(worker._working for worker in workers):
        time.sleep(0.02)
    os.kill(os.getpid(), signal.SIGSTOP)
    sys.setswitchinterval(usual)


if "NODE" in os.environ:
    socket.gethostname = lambda: os.environ["NODE"]
fcntl.flock = {"missing": _missing, "local": _local}.get(os.environ.get("FLOCK"), fcntl.flock)

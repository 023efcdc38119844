"""On `PYTHONPATH`, this takes from each process what Windows lacks, and adds what it refuses."""

import errno
import fcntl
import os
import signal
import sys
import warnings

_flags_of, _GET_FLAGS = fcntl.fcntl, fcntl.F_GETFL
_fsync = os.fsync

for name in ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"):
    sys.modules[name] = None
for name in (
    *("fork", "forkpty", "register_at_fork", "getuid", "geteuid", "getgid", "getegid", "killpg"),
    *("getpgid", "setsid", "openpty", "pread", "pwrite", "lockf", "fdatasync", "statvfs", "chown"),
    *("fchmod", "set_blocking", "O_DIRECTORY", "O_NOFOLLOW", "O_CLOEXEC", "O_NONBLOCK"),
):
    delattr(os, name)
for name in ("SIGKILL", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGCHLD", "pthread_sigmask"):
    delattr(signal, name)


def _is_ours(frame):
    return frame and frame.f_globals.get("__name__", "").startswith("composable_logs")


def _open_files():
    for number in range(3, 200):
        try:
            yield os.fstat(number)
        except OSError:
            continue


def _refuse(event, arguments):
    if event == "open" and _is_ours(sys._getframe().f_back) and os.path.isdir(arguments[0]):
        raise PermissionError(errno.EACCES, "a directory cannot be opened", arguments[0])
    for path in arguments[: {"os.rename": 2, "os.remove": 1}.get(event, 0)]:
        if os.path.exists(path) and any(os.path.samestat(os.stat(path), s) for s in _open_files()):
            raise PermissionError(errno.EACCES, "the file is open", path)


def _fsync_if_writable(descriptor):
    if _flags_of(descriptor, _GET_FLAGS) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, "the file is not open for writing")
    _fsync(descriptor)


os.fsync = _fsync_if_writable
sys.addaudithook(_refuse)
# With PYTHONWARNDEFAULTENCODING, text that is read or written in the default encoding is an error.
warnings.filterwarnings("ignore", category=EncodingWarning)
warnings.filterwarnings("error", category=EncodingWarning, module="composable_logs")

"""Starts Python as a fork of a process that has imported other people's libraries already.

In a test with the mark `warm(kind)`, `subprocess.Popen` does so for a script, `-m` or `-c`. The
result is a child of the test's process like any other: it has its own pid, streams and
environment, imports `composable_logs` itself, takes signals, and ends by Python's usual exit.
With `nested=True`, what it starts in turn is warm too. Outside Linux, everything starts cold.

The mark is not for a test of what gets imported, of a variable that a library reads on import,
of `/proc/<pid>/cmdline`, or of hash seeds and addresses that differ between launches.
`warm(None)` takes back a module's mark.
"""

import atexit
import ctypes
import gc
import importlib
import io
import json
import os
import runpy
import socket
import subprocess
import sys
import tempfile
import threading
import time
import types
from functools import cache
from pathlib import Path

_BASICS = """
    hydra hydra._internal.hydra hydra_plugins.hydra_ray_launcher._config
    numpy pandas psutil rich.console rich.table structlog typer
"""
_SERVICES = "mlflow mlflow.store.tracking.sqlalchemy_store wandb wandb.cli.cli"
_TRAINERS = """
    torch._dynamo torch.distributed.run lightning transformers.trainer accelerate
    stable_baselines3 tianshou.algorithm d3rlpy
"""
LIBRARIES = {
    "basics": _BASICS,
    "services": _BASICS + _SERVICES,
    "trainers": _BASICS + _SERVICES + _TRAINERS,
}
#: With this in its environment, a process starts cold in spite of the mark.
COLD = {"PYTHONHASHSEED": "random"}
_PR_SET_CHILD_SUBREAPER = 36
_MESSAGE_BYTES = 200_000

_cold_start = subprocess.Popen._execute_child
_environment = dict(os.environ)


def starter(kind, nested=False):
    """What takes the place of `Popen._execute_child`."""
    return _starter(_template(kind)[1], nested) if sys.platform == "linux" else _cold_start


def _starter(channel, nested):
    pid, turns = os.getpid(), threading.Lock()

    def start(popen, command, *how):
        _, before, _, keep, cwd, env, _, _, shell, stdin, _, _, stdout, _, stderr = how[:15]
        env = dict(os.environ if env is None else env)
        if shell or before or keep or os.getpid() != pid or not _can_fork(command, env):
            return _cold_start(popen, command, *how)
        order = {"command": command, "cwd": os.path.abspath(cwd or "."), "env": env}
        order |= {"new_session": how[-2], "group": how[-1], "nested": nested}
        streams = [own if fd == -1 else fd for own, fd in enumerate([stdin, stdout, stderr])]
        with turns:
            popen.pid = _ask(channel, order, streams)
        popen._child_created = True
        return popen._close_pipe_fds(*how[9:15])

    return start


def _can_fork(command, env):
    """Whether nothing is asked for that only takes effect as an interpreter starts."""
    if command[0] != sys.executable:
        return False
    changed = {name for name, _ in env.items() ^ _environment.items()}
    changed -= {"PYTHONPATH", "PYTHONUNBUFFERED"}
    first = next(str(word) for word in command[1:] if word not in ("-u", "-P"))
    return (
        (first in ("-c", "-m") or not first.startswith("-"))
        and not any(name.startswith(("PYTHON", "LC_", "LANG", "TZ")) for name in changed)
        and not any(Path(folder, "sitecustomize.py").exists() for folder in _python_path(env))
    )


def _python_path(env):
    return [os.path.abspath(part) for part in env.get("PYTHONPATH", "").split(os.pathsep) if part]


@cache
def _template(kind):
    """The process that is forked, and the socket to it. It ends when that is closed."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    command = [sys.executable, "-P", __file__, kind, str(theirs.fileno())]
    env = {name: value for name, value in _environment.items() if name != "PYTHONPATH"}
    how = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "cwd": "/", "env": env}
    with theirs:
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], **how)
    assert ours.recv(20) == b"ready", f"the libraries of {kind!r} cannot be imported"
    return process, ours


def _ask(channel, order, streams):
    """The fork is made an orphan, which Linux hands to its nearest ancestor that asks for them."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        socket.send_fds(channel, [json.dumps(order, default=os.fspath).encode()], streams)
        return int(channel.recv(20))
    except BaseException:
        _template.cache_clear()  # a late answer must not be taken for the next
        raise
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _import(kind):
    """Returns the temporary directories that the libraries have made."""
    # Taking the libraries apart is most of an exit. The last exit hook hides them from it.
    own, libraries = set(sys.modules), {}
    atexit.register(lambda: [sys.modules.pop(name, None) for name in libraries])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(libraries))
    gc.disable()
    for name in LIBRARIES[kind].split():
        importlib.import_module(name)
    libraries.update({name: sys.modules[name] for name in sys.modules.keys() - own})
    folders = [one for one in gc.get_objects() if type(one) is tempfile.TemporaryDirectory]
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    return folders


def _serve(channel):
    """Returns only in a fork, with its order and its streams."""
    while True:
        message, streams, *_ = socket.recv_fds(channel, _MESSAGE_BYTES, 3)
        if not message:
            os._exit(0)
        if not (between := os.fork()):
            break
        os.waitpid(between, 0)
        for stream in streams:
            os.close(stream)

    between, order = os.getpid(), json.loads(message)
    if os.fork():
        os._exit(0)
    with channel:
        try:
            while os.getppid() == between:
                time.sleep(0.001)
            if order["new_session"]:
                os.setsid()
            elif order["group"] >= 0:
                os.setpgid(0, order["group"])
        finally:
            channel.send(b"%d" % os.getpid())
    if order["nested"]:  # it needs a template among its own descendants
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if not os.fork():
            for descriptor in (ours.detach(), *streams):
                os.close(descriptor)
            return _serve(theirs)
        theirs.close()
        subprocess.Popen._execute_child = _starter(ours, nested=False)
    return order, streams


def _become(order, streams, folders):
    """Takes on what a new interpreter would have had. Returns the words after its options."""
    os.chdir(order["cwd"])
    added = dict(os.environ.items() - _environment.items())  # by the libraries, on import
    os.environ.clear()
    os.environ.update(added | order["env"])
    sys.orig_argv, words, options = order["command"], order["command"][1:], []
    while words[0] in ("-u", "-P"):
        options.append(words.pop(0))
    first = {"-c": "", "-m": os.getcwd()}.get(words[0], str(Path(words[0]).resolve().parent))
    sys.path[:0] = [first] * ("-P" not in options) + _python_path(os.environ)

    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    at_once = "-u" in options or bool(os.environ.get("PYTHONUNBUFFERED"))
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        old, buffering = getattr(sys, name), 0 if at_once and number else -1
        file = open(number, old.mode + "b", buffering, closefd=False)  # noqa: SIM115
        by_line = not at_once and (number == 2 or file.isatty())
        new = io.TextIOWrapper(file, old.encoding, old.errors, "\n", by_line, at_once)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)

    for folder in folders:  # W&B's, which the first fork to end would take from all the others
        folder.cleanup()
        folder.__init__()
    # With the template's random state, a resume that restores none could look exact.
    for name in {"numpy.random", "torch"} & sys.modules.keys():
        sys.modules[name].seed()
    return words


def _run(words):
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if words[0] == "-m":
        sys.argv[:] = ["-m", *words[2:]]
        runpy._run_module_as_main(words[1])
    elif words[0] == "-c":
        sys.argv[:] = ["-c", *words[2:]]
        exec(compile(words[1], "<string>", "exec"), vars(main))
    else:
        sys.argv[:], main.__file__ = words, os.path.abspath(words[0])
        exec(compile(Path(words[0]).read_bytes(), main.__file__, "exec"), vars(main))


if __name__ == "__main__":
    _folders, _channel = _import(sys.argv[1]), socket.socket(fileno=int(sys.argv[2]))
    _channel.send(b"ready")
    _run(_become(*_serve(_channel), _folders))

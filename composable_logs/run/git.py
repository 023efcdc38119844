"""Asking git about the code that a job runs: its commit, and what is not committed."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from composable_logs.run import objects
from composable_logs.run.redact import Redactor

_MOST_DIFF_BYTES = 1 << 20
_MOST_NEW_FILES = 50
_GIT_SECS = 5.0
_SOURCES = [f":(top)*.{ending}" for ending in ("py", "yaml", "yml", "toml", "sh")]
#: What jobs and installers write, and people forget to have git ignore.
_GENERATED = (".hydra", "multirun.yaml", "hparams.yaml", "site-packages", "wandb", "mlruns")
# Whatever the user's settings, a patch that `git apply` takes.
_DIFF = [
    *("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--no-renames", "--no-relative"),
    *("--binary", "--ignore-submodules", "--src-prefix=a/", "--dst-prefix=b/"),
]


@dataclass
class Code:
    """A working tree at one moment."""

    root: str
    commit: str
    is_dirty: bool | None = None
    #: Masked. None if it was not asked for, or could not be had.
    diff: str | None = None
    #: In what way the diff does not give the working tree, if any.
    shortfall: str | None = None

    def facts(self) -> dict[str, str | bool | None]:
        """What is not committed, for the attempt's entry in `run.json`."""
        digest = None if self.diff is None else objects.digest(os.fsencode(self.diff))
        return {"git_dirty": self.is_dirty, "diff_digest": digest, "diff_shortfall": self.shortfall}


def code_at(launch_dir: str) -> Code | None:
    """The commit of the repository that has the launch directory, or else the script."""
    script = Path(sys.argv[0] if sys.argv else "").absolute()
    is_own = script.is_file() and not script.is_relative_to(sys.prefix)
    for place in (launch_dir, *[str(script.parent)] * is_own):
        if found := _git(place, "rev-parse", "--show-toplevel", "--verify", "-q", "HEAD"):
            root, _, commit = found.rstrip("\n").rpartition("\n")
            return Code(root, commit)
    return None


def add_changes(code: Code, runs_root: Path, redactor: Redactor | None) -> None:
    """Find out what is not committed. With no `redactor`, only whether there is any."""
    new = _new_sources(code.root, runs_root)
    if redactor is not None:
        _read_diff(code, new, redactor)
    if code.diff or new:
        code.is_dirty = True
    elif (changed := _git(code.root, "diff", "--name-only", "HEAD", "--")) is not None:
        code.is_dirty = bool(changed)  # the diff leaves submodules out


def _new_sources(root: str, runs_root: Path) -> list[str]:
    """The source files that git does not know yet. Without them, the code could not be rebuilt."""
    inside = os.path.relpath(runs_root.resolve(), root)
    skipped = [f"--exclude={pattern}" for pattern in (*_GENERATED, f"/{inside}/")]
    listed = _git(root, "ls-files", "-z", "--others", "--exclude-standard", *skipped, *_SOURCES)
    return (listed or "").split("\0")[:-1]


def _read_diff(code: Code, new: Sequence[str], redactor: Redactor) -> None:
    shortfalls, paths = [], list[str]()
    if (tracked := _git(code.root, *_DIFF, "HEAD", "--")) is None:
        shortfalls.append("the whole diff was too large or too slow, so it has only source files")
        tracked = _git(code.root, *_DIFF, "HEAD", "--", *(paths := _SOURCES))
    if tracked is None:
        code.shortfall = "the diff was too large or too slow to be stored"
        return
    if (masked := _masked(tracked, redactor)) != tracked:
        # A masked line of context would keep a whole hunk from applying.
        tracked = _git(code.root, *_DIFF, "-U0", "HEAD", "--", *paths) or tracked
        masked = _masked(tracked, redactor)
    added = _as_patches(code.root, new[:_MOST_NEW_FILES], _MOST_DIFF_BYTES - len(tracked))
    if len(added) < len(new):
        shortfalls.append(f"{len(new) - len(added)} new source files are left out")
    code.diff = masked + _masked("".join(added), redactor)
    if code.diff != tracked + "".join(added):
        shortfalls.append("secrets in it are masked, and must be put back by hand")
    code.shortfall = "; ".join(shortfalls) or None


def _as_patches(root: str, names: Sequence[str], room: int) -> list[str]:
    found = []
    for name in names:
        patch = _git(root, *_DIFF, "--no-index", "--", os.devnull, name)
        if patch and len(patch) <= room:
            found.append(patch)
            room -= len(patch)
    return found


def _masked(diff: str, redactor: Redactor) -> str:
    def file_masked(patch: str) -> str:
        head, hunk, rest = patch.partition("\n@@")
        is_python = head.partition("\n")[0].rstrip('"').endswith(".py")
        # Each line's first character is the patch's own, and no part of a key.
        lines = [
            line[:1] + redactor.text(line[1:], is_python=is_python) for line in rest.split("\n")
        ]
        return head + hunk + "\n".join(lines)

    return "".join(map(file_masked, re.split(r"(?m)^(?=diff --git )", diff)))


def _git(directory: str, *arguments: str) -> str | None:
    """Its output; None if it fails, takes too long or prints too much."""
    try:
        process = subprocess.Popen(
            ["git", "--no-optional-locks", *arguments],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    except OSError:
        return None
    timer = threading.Timer(_GIT_SECS, process.kill)
    timer.daemon = True
    timer.start()
    with process:
        assert process.stdout is not None
        output = process.stdout.read(_MOST_DIFF_BYTES + 1)
    timer.cancel()
    worked = process.returncode == 0 or (process.returncode == 1 and "--no-index" in arguments)
    return os.fsdecode(output) if worked and len(output) <= _MOST_DIFF_BYTES else None

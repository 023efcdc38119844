"""Where an attempt came from, read back; and the commands that would do it again."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from composable_logs.run import code
from composable_logs.run.manifest import Manifest

_FROM_THE_ATTEMPT = ("user", "host", "python", "git_commit", "git_dirty", "scheduler_job")
_OPENS_A_RUN = re.compile(r"\+*logging\.(resume|resume_epoch|fork_from)=")


def provenance_of(directory: Path, run: Manifest | None, number: int) -> dict[str, Any]:
    """Of an attempt, counted from 1. What was not recorded is None."""
    attempt = run.attempts[number - 1] if run else {}
    found = {key: attempt.get(key) for key in _FROM_THE_ATTEMPT}
    found["command"] = shlex.join(attempt["command"]) if attempt.get("command") else None
    found["packages"] = code.stored_packages(directory, number)
    found["diff"] = code.stored_diff(directory, number)
    return found


def commands_to_repeat(directory: Path, run: Manifest, number: int) -> list[str]:
    """Lines for a shell. The code is rebuilt in a new clone, so no working tree is touched."""
    attempt = run.attempts[number - 1]
    if not (command := attempt.get("command")):
        return []
    lines, place, root = [], attempt["cwd"], attempt.get("git_root")
    if attempt.get("launched_by_hydra"):
        command = _as_a_new_run(command, attempt, run.parent)
    elif attempt.get("resume"):
        lines.append("# This script resumes, so it may write to the run. For a new one, change it")
    if "git_dirty" not in attempt:
        lines.append("# It ended before its code had been recorded in full")
    if root and attempt.get("git_commit"):
        clone, diff = f"./{directory.name}-code", code.diff_file(directory, number)
        lines.append(shlex.join(["git", "clone", "--quiet", "--no-checkout", "--", root, clone]))
        lines.append(shlex.join(["cd", clone]))
        lines.append(
            shlex.join(["git", "switch", "--quiet", "--detach", "--", attempt["git_commit"]])
        )
        if diff.is_file():
            lines.append(
                shlex.join(["git", "apply", "--unidiff-zero", "--whitespace=nowarn", str(diff)])
            )
        elif attempt.get("git_dirty"):
            lines.append("# It also had uncommitted changes, which were not stored")
        command, place = _in_the_clone(command, place, root)
        lines += [shlex.join(["mkdir", "-p", place])] * (place != ".")
    if (packages := code.packages_file(directory, number)).is_file():
        lines.append(f"# For its packages: pip install -r {shlex.quote(str(packages))}")
    return [*lines, *[shlex.join(["cd", place])] * (place != "."), shlex.join(command)]


def _as_a_new_run(
    command: list[str], attempt: Mapping[str, Any], parent: Mapping[str, Any] | None
) -> list[str]:
    """So that pasting it can never rewind the run. Overrides go last, where Hydra takes them."""
    overrides = [word for word in command if word in attempt["overrides"]]
    start = [word for word in command if word not in overrides and not _OPENS_A_RUN.match(word)]
    kept = [word for word in overrides if not _OPENS_A_RUN.match(word)]
    if attempt.get("resume"):
        kept.append("logging.resume=false")
    if parent:
        path = parent["path"].replace("'", "\\'").replace("${", "\\${")
        kept.append(
            "logging.fork_from=" + (path if re.fullmatch(r"[\w./-]+", path) else f"'{path}'")
        )
        kept.append(f"logging.resume_epoch={parent['epoch']}")
    return [*start, *kept]


def _in_the_clone(command: list[str], launch_dir: str, root: str) -> tuple[list[str], str]:
    """The command and where to run it, so that it starts the clone's script.

    The paths are those of the job's machine, also when the run is read on Windows.
    """
    is_inside = PurePosixPath(launch_dir).is_relative_to(root)
    start = launch_dir if is_inside else root

    def moved(word: str) -> str:
        path = PurePosixPath(posixpath.normpath(posixpath.join(launch_dir, word)))
        is_script = word.endswith(".py") and path.is_relative_to(root)
        return posixpath.relpath(path, start) if is_script else word

    inside = posixpath.relpath(start, root)
    return [command[0], *map(moved, command[1:])], inside if inside == "." else f"./{inside}"

"""Where an attempt came from, read back; and the commands that would do it again."""

import os
import shlex
from pathlib import Path
from typing import Any

from composable_logs.run import code
from composable_logs.run.manifest import Manifest

_FROM_THE_ATTEMPT = ("user", "host", "python", "git_commit", "git_dirty", "scheduler_job")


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


def _in_the_clone(command: list[str], launch_dir: str, root: str) -> tuple[list[str], str]:
    """The command and where to run it, so that it starts the clone's script."""
    is_inside = Path(launch_dir).is_relative_to(root)
    start = launch_dir if is_inside else root

    def moved(word: str) -> str:
        path = Path(os.path.normpath(os.path.join(launch_dir, word)))
        is_script = word.endswith(".py") and path.is_relative_to(root)
        return os.path.relpath(path, start) if is_script else word

    inside = os.path.relpath(start, root)
    return [command[0], *map(moved, command[1:])], inside if inside == "." else f"./{inside}"

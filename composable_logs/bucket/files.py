"""Writing, moving and deleting local files in a directory that several processes share."""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from composable_logs.core import disk


def draft_name() -> str:
    """A hidden name that no other process picks, for a file that is not whole yet."""
    return f".{os.urandom(8).hex()}.draft"


def write(path: Path, data: bytes) -> None:
    """Replace a file in one step. Several processes may do so at once."""
    disk.make_dir(path.parent)
    with disk.replacing(path, draft_name()) as file:
        file.write(data)


def set_aside(run_dir: Path, paths: Iterable[Path]) -> Path:
    """Move parts of a run to a hidden directory beside it, and return that."""
    aside = run_dir.with_name(".set-aside") / f"{time.time_ns()}" / run_dir.name
    for path in list(paths):
        (target := aside / path.relative_to(run_dir)).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            path.rename(target)
    return aside


def remove(path: Path) -> None:
    """Delete a file or a directory, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)

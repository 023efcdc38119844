"""Where the runs under some roots are. Each is found once, however many links lead to it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from composable_logs.core.errors import LoggingError
from composable_logs.external.finding import candidates
from composable_logs.run.manifest import FILE_NAME, run_dirs


def runs_under(roots: Sequence[Path]) -> tuple[dict[Path, None], dict[Path, bool]]:
    """The paths of our runs; and those of other tools', each with whether it lies among ours."""
    ours: list[Path] = []
    others: dict[Path, bool] = {}
    for root in roots:
        if not root.exists():
            raise LoggingError(f"{root} is not a directory")
        for place in _with_linked_folders(root, set()):
            ours += (own := list(run_dirs(place, deep=True)))
            for path in candidates(place, beside_ours=bool(own)):
                others[path] = bool(own) and others.get(path, True)
    return dict.fromkeys(_once_each(ours)), {path: others[path] for path in _once_each(others)}


def _with_linked_folders(root: Path, seen: set[Path]) -> Iterator[Path]:
    """Links inside a run or a Hydra job are not followed, as those often lead to a data set."""
    yield root
    seen.add(root.resolve())
    for directory, folders, files in os.walk(root):
        is_a_job = FILE_NAME in files or ".hydra" in folders
        folders[:] = [] if is_a_job else sorted(f for f in folders if not f.startswith("."))
        for link in filter(Path.is_symlink, (Path(directory, name) for name in folders)):
            target = link.resolve()
            leads_up = link.parent.resolve().is_relative_to(target)
            if not leads_up and not any(map(target.is_relative_to, seen)):
                yield from _with_linked_folders(link, seen)


def _once_each(paths: Iterable[Path]) -> list[Path]:
    """A run goes by its own name, and not that of a link such as `latest`."""
    found: dict[tuple[int, int], Path] = {}
    for path in paths:
        facts = path.stat()
        key = facts.st_dev, facts.st_ino or hash(path.resolve())  # some file systems have no inodes
        if found.setdefault(key, path).is_symlink() and not path.is_symlink():
            found[key] = path
    return list(found.values())

"""Where the runs under some roots are. Each is found once, however many links lead to it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from composable_logs.analysis.entry import Entry, read_entry
from composable_logs.analysis.external_entries import entries_at
from composable_logs.core.errors import LoggingError
from composable_logs.external.finding import candidates
from composable_logs.external.folders import walk
from composable_logs.external.patterns import Patterns
from composable_logs.run.manifest import FILE_NAME, run_dirs


@dataclass
class Places:
    """The paths of the runs under some roots, and the directory from which runs are named."""

    #: An ordered set.
    ours: dict[Path, None]
    #: Other tools', each with whether it lies among ours.
    others: dict[Path, bool]
    base: Path

    @classmethod
    def under(cls, roots: Sequence[Path], *, may_be_empty: bool = False) -> "Places":
        """With `may_be_empty`, a root need not even exist."""
        present = [root for root in roots if root.exists() or not may_be_empty]
        ours, others = _runs_under(present)
        if not (ours or others or may_be_empty):
            raise LoggingError(
                f"there is no run under {', '.join(map(str, roots))}: no directory there has a "
                f"{FILE_NAME}, event files, or a CSV file with a column such as step or seed"
            )
        above = [root.parent if root in ours or root in others else root for root in roots]
        return cls(ours, others, Path(os.path.commonpath(above)))

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.base))

    def entries_at(self, path: Path, patterns: Patterns) -> list[Entry]:
        if path in self.ours:
            return [read_entry(path, self.name_of(path))]
        return entries_at(path, self.base, patterns, beside_ours=self.others[path])


def _runs_under(roots: Sequence[Path]) -> tuple[dict[Path, None], dict[Path, bool]]:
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
    """The root, and the links under it that lead to further folders.

    Links inside a run or a Hydra job are not followed, as those often lead to a data set.
    """
    yield root
    seen.add(root.resolve())
    for folder in walk(root):
        if ".hydra" in folder.names:
            folder.subfolders.clear()
            continue
        for link in folder.links:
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

"""Where a job looks for runs, and makes its own."""

from collections.abc import Sequence
from pathlib import Path

from composable_logs.core.options import PathText
from composable_logs.run.manifest import Manifest, check_is_a_run
from composable_logs.run.naming import claim


class Site:
    """A root directory, and the runs that settings name. `bucket/site.py` adds buckets to it."""

    def __init__(self, root: Path, launch_dir: str) -> None:
        #: Where a new run's directory goes.
        self.root, self.launch_dir = root, Path(launch_dir)
        #: The least time between two looks for rank 0's run.
        self.pause = 0.05

    def __str__(self) -> str:
        return str(self.root)

    def listed(self) -> Path:
        """A directory with each run under the root, and its `run.json` as it is now."""
        return self.root

    def find(self, path: PathText) -> Path:
        """The local directory for a path that a setting gives. There may be no run there."""
        return self.launch_dir / Path(path).expanduser()

    def named(self, key: str, path: PathText) -> Path:
        """The run that the setting `key` names."""
        check_is_a_run(key, directory := self.find(path))
        return directory

    def name_of(self, found: Path) -> str:
        """The path or address by which another launch finds the same run."""
        return str(found.resolve())

    def claim(self, name: str, other_roots: Sequence[Path]) -> Path:
        """A directory for a new run, with a name that no other has."""
        return self.root / claim(name, [self.root, *other_roots])

    def place_for(self, found: Path) -> Path:
        """Where a job works on a run that it has found."""
        return found

    def arrive(self, directory: Path) -> None:
        """Called once rank 0 has locked its place, to bring the whole run there."""

    def join(self, found: Path, run: Manifest, rank: int) -> Path:
        """Where a further rank works, with all that it needs there."""
        return found

    def leave(self) -> None:
        """The attempt has ended, or has failed to begin."""

"""Where the integrations put checkpoints, and which ones they keep."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from composable_logs.core import disk
from composable_logs.core.errors import ConfigError, LoggingError
from composable_logs.core.mark import Counters
from composable_logs.core.options import PathText
from composable_logs.manager.manager import LoggerManager
from composable_logs.run.ranks import Launch


def restored_file(manager: LoggerManager) -> Path | None:
    """The file that the restored mark names."""
    path = manager.checkpoint_path
    if path is not None and not Path(path).is_file():
        raise LoggingError(
            f"the checkpoint {path} is gone. Set logging.resume_epoch to one that is still there"
        )
    return None if path is None else Path(path)


class CheckpointFiles:
    """One file a mark, named after its counters."""

    def __init__(
        self, manager: LoggerManager, suffix: str, keep: int | None, root_dir: PathText | None
    ) -> None:
        if keep is not None and (type(keep) is not int or keep < 2):
            raise ConfigError(
                f"keep is {keep!r}. Give 2 or more, or None for all: a run that is killed before "
                "the newest checkpoint has its marks resumes from the one before"
            )
        self._manager, self._suffix, self._keep = manager, suffix, keep
        self._root = None if root_dir is None else Path(root_dir).expanduser().absolute()

    def write(self, counters: Counters, dump: Callable[[BinaryIO], object]) -> str | None:
        """The work of a `save_checkpoint_fn`. Only rank 0 touches a file."""
        manager = self._manager
        if not manager.loggers and not self._root:  # there is no run to hold it
            return None
        home = self._root / manager.run_dir.name if self._root else manager.run_dir / "checkpoints"
        path = home / ("epoch{}_step{}_update{}".format(*counters) + self._suffix)
        if Launch.detect().rank == 0:
            disk.make_dir(home)
            with disk.replacing(path) as file:
                dump(file)
            self._prune(path)
        return str(path)

    def _prune(self, newest: Path) -> None:
        """Files past the newest are from before `resume_epoch` went back, and do not count."""
        if self._keep is None:
            return
        name = re.compile(r"epoch(-?\d+)_step(-?\d+)_update(-?\d+)" + re.escape(self._suffix))
        matches = ((name.fullmatch(path.name), path) for path in newest.parent.iterdir())
        by_age = sorted((tuple(map(int, m.groups())), path) for m, path in matches if m)
        files = [path for _, path in by_age]
        # The newest has no mark yet, so a kill now leaves the run to resume from this one.
        marked = Path(self._manager.checkpoint_path or "").name
        for path in files[: files.index(newest) + 1][: -self._keep]:
            if path.name != marked:
                path.unlink()

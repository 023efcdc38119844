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


def checkpoint_dir(manager: LoggerManager) -> Path | None:
    """None under `logger=[]`, where there is no run to hold a checkpoint or to resume."""
    return manager.run_dir / "checkpoints" if manager.loggers else None


class CheckpointFiles:
    """One file a mark, named after its counters."""

    def __init__(
        self, manager: LoggerManager, suffix: str, keep: int | None, root_dir: PathText | None
    ) -> None:
        if keep is not None and (type(keep) is not int or keep < 2):
            raise ConfigError(
                f"keep is {keep!r}. Give 2 or more, or None for all: if a backend or a rank misses "
                "the newest checkpoint, the run resumes from the one before"
            )
        self._manager, self._suffix, self._keep = manager, suffix, keep
        self._root = None if root_dir is None else Path(root_dir).expanduser().absolute()

    def save(self, counters: Counters, write: Callable[[BinaryIO], object]) -> None:
        """Through `save_data`, so `save_interval` applies. Only rank 0 touches a file."""
        manager, written = self._manager, []
        home = self._root / manager.run_dir.name if self._root else checkpoint_dir(manager)
        previous = manager.checkpoint_path

        def checkpoint(*counters: int) -> Path | None:
            if home is None:
                return None
            path = home / ("epoch{}_step{}_update{}".format(*counters) + self._suffix)
            if Launch.detect().rank == 0:
                disk.make_dir(home)
                with disk.replacing(path) as file:
                    write(file)
                written.append(path)
            return path

        manager.save_data(*counters, checkpoint)
        # Only now do the marks name the new file. A finished job that goes over old ground gets
        # no new mark.
        if written and manager.checkpoint_path == str(written[0]):
            self._prune(written[0], previous)

    def restored(self) -> Path | None:
        """The file that the restored mark names."""
        path = self._manager.checkpoint_path
        if path is not None and not Path(path).is_file():
            raise LoggingError(
                f"the checkpoint {path} is gone. Set logging.resume_epoch to one that is still "
                "there; a larger `keep` leaves more of them"
            )
        return None if path is None else Path(path)

    def _prune(self, newest: Path, previous: str | None) -> None:
        """Files past the newest are from before `resume_epoch` went back, and do not count."""
        if self._keep is None:
            return
        name = re.compile(r"epoch(-?\d+)_step(-?\d+)_update(-?\d+)" + re.escape(self._suffix))
        matches = ((name.fullmatch(path.name), path) for path in newest.parent.iterdir())
        by_age = sorted((tuple(map(int, m.groups())), path) for m, path in matches if m)
        files = [path for _, path in by_age]
        for path in files[: files.index(newest) + 1][: -self._keep]:
            if str(path) != previous:
                path.unlink()

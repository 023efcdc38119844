"""Where the integrations put checkpoints, and which ones they keep."""

import re
import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeAlias

from composable_logs.attempt.appending import CANNOT_SAVE
from composable_logs.bucket.stand_ins import fetch_if_stand_in
from composable_logs.core import disk, fence
from composable_logs.core.errors import ConfigError, LoggingError
from composable_logs.core.mark import Counters
from composable_logs.core.options import PathText
from composable_logs.core.schema import checked
from composable_logs.integrations._best import BestSoFar
from composable_logs.integrations._following import is_appending, run_of
from composable_logs.manager.manager import LoggerManager
from composable_logs.run.launch import Launch

Mode: TypeAlias = Literal["max", "min"]
#: The suffix of a checkpoint that is a directory.
_DIRECTORY = ".dcp"


def restored_file(manager: LoggerManager) -> Path | None:
    """The file or directory that the restored mark names."""
    path = manager.checkpoint_path
    if path is not None and not Path(path).exists():
        raise LoggingError(
            f"the checkpoint {path} is gone. Set logging.resume_epoch to one that is still there"
        )
    return None if path is None else Path(path)


class CheckpointFiles:
    """A run's checkpoints, named after their counters. The last few and the best are kept."""

    def __init__(
        self,
        manager: LoggerManager,
        suffix: str,
        keep: int | None,
        root_dir: PathText | None,
        best: str | None,
        mode: str,
    ) -> None:
        checked("", {"best": best, "mode": mode}, {"best": str | None, "mode": Mode})
        if keep is not None and (type(keep) is not int or keep < 2):
            raise ConfigError(
                f"keep is {keep!r}. Give 2 or more, or None for all: a run that is killed before "
                "the newest checkpoint has its marks resumes from the one before"
            )
        self._manager, self._suffix, self._keep = manager, suffix, keep
        self._root = None if root_dir is None else Path(root_dir).expanduser().absolute()
        self._best = None if best is None else BestSoFar(manager, best, mode)

    def best_path(self) -> str | None:
        if (best := self._best_so_far()) is None:
            raise ConfigError("best_path needs a metric, as in best='test/accuracy'")
        self._manager.flush()
        fetch_if_stand_in(file := best.file(), self._manager.run_dir)
        return str(file) if file else None

    def would_be_best(self, values: Mapping[str, Any]) -> bool:
        """Whether a checkpoint with these values, which have just been logged, would be."""
        best = self._best_so_far()
        return best is not None and best.metric in values and best.is_beaten_by(values[best.metric])

    def _best_so_far(self) -> BestSoFar | None:
        """With no metric of its own it goes by the run's, so that no resume deletes the best."""
        if self._best is None and (rule := self._manager._open().best_rule()):
            self._best = BestSoFar(self._manager, rule["metric"], rule["mode"])
        return self._best

    def path_for(self, counters: Counters) -> Path | None:
        """Where a checkpoint's file goes; None if there is no run to hold it."""
        manager = self._manager
        if is_appending(manager):
            raise LoggingError(CANNOT_SAVE)
        if not manager.loggers and not self._root:
            return None
        home = self._home_in(self._root) if self._root else manager.run_dir / "checkpoints"
        return home / ("epoch{}_step{}_update{}".format(*counters) + self._suffix)

    def _home_in(self, root: Path) -> Path:
        """Runs under different roots may have one name. The first leaves its id there."""
        home = root / self._manager.run_dir.name
        if (run := run_of(self._manager)) is None:
            return home
        own = home / f".run-{run.manifest.id}"
        if not any(home.glob(".run-*")):
            disk.make_dir(home)
            own.touch()
        if [*home.glob(".run-*")] == [own]:
            return home
        return root / f"{home.name}-{run.manifest.id[:8]}"

    def write(self, counters: Counters, dump: Callable[[BinaryIO], object]) -> str | None:
        """The work of a `save_checkpoint_fn`. Only rank 0 touches a file."""
        if (path := self.path_for(counters)) is None:
            return None
        if Launch.detect().rank == 0:
            disk.make_dir(path.parent)
            with disk.replacing(path) as file:
                dump(file)
            self._tidy(path)
        return str(path)

    def begin_directory(self, file: Path) -> Path:
        """An empty draft of a checkpoint that is a directory, in the place of that file.

        A directory cannot replace another in one step, and a mark may name the one that is there.
        So one with the same counters gets a higher number.
        """
        fence.check(file)
        disk.make_dir(home := file.parent)
        for leftover in home.glob(f".epoch*{_DIRECTORY}.*"):
            shutil.rmtree(leftover, ignore_errors=True)
        numbers = [
            age[3] for age, path in self._by_age(home) if path.is_dir() and _alike(path, file)
        ]
        name = file.stem + (f".{max(numbers) + 1}" if numbers else "") + _DIRECTORY
        # Ranks of a launch that was taken for dead may still write into theirs.
        disk.make_dir(draft := home / f".{name}.{uuid.uuid4().hex[:8]}")
        return draft

    def finish_directory(self, draft: Path) -> str:
        """Make it a checkpoint, once all files in it are on the disk."""
        path = draft.with_name(draft.stem.removeprefix("."))
        disk.sync(draft)
        fence.check(path)
        draft.rename(path)
        disk.sync(path.parent)
        self._tidy(path)
        return str(path)

    def _tidy(self, newest: Path) -> None:
        if best := self._best_so_far():
            best.declare()
        self._prune(newest)

    def _by_age(self, home: Path) -> list[tuple[tuple[int, ...], Path]]:
        """Each checkpoint, with its counters and its number among those that have the same."""
        ending = rf"(?:{re.escape(self._suffix)}|(?:\.(\d+))?{re.escape(_DIRECTORY)})"
        name = re.compile(r"epoch(-?\d+)_step(-?\d+)_update(-?\d+)" + ending)
        matches = ((name.fullmatch(path.name), path) for path in home.iterdir())
        return sorted((tuple(map(int, m.groups("1"))), path) for m, path in matches if m)

    def _prune(self, newest: Path) -> None:
        """Files past the newest are from before `resume_epoch` went back, and do not count."""
        if self._keep is None:
            return
        files = [path for _, path in self._by_age(newest.parent)]
        files = files[: files.index(newest) + 1]
        # The newest has no mark yet, so a kill now leaves the run to resume from this one.
        marked = Path(self._manager.checkpoint_path or "")
        kept = [*dict.fromkeys(map(_counters_in, files))][-self._keep :]
        replaced = files[: files.index(marked)] if marked in files else []
        old = [
            path
            for path in files
            if _counters_in(path) not in kept or (path in replaced and _alike(path, marked))
        ]
        spared = {marked.name}
        if old and self._best:
            spared.add(best.name if (best := self._best.file(expected=True)) else "")
        for path in old:
            if path.name not in spared:
                _remove(path)


def _counters_in(path: Path) -> str:
    return path.name.partition(".")[0]


def _alike(one: Path, other: Path) -> bool:
    return _counters_in(one) == _counters_in(other)


def _remove(path: Path) -> None:
    """A directory loses its name first, so that a kill leaves no half of a checkpoint."""
    fence.check(path)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path.rename(path.with_name(f".{path.name}.old")), ignore_errors=True)
    else:
        path.unlink()

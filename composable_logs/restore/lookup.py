"""Finding a checkpoint of a run by `logging.resume_epoch`, without asking its children."""

from collections.abc import Sequence
from pathlib import Path

from composable_logs.core.errors import ConfigError, warn
from composable_logs.core.mark import Mark, written_at
from composable_logs.journal.history import History
from composable_logs.readers.stored import StoredRun
from composable_logs.restore.best import Scored, Scores
from composable_logs.restore.choice import choose
from composable_logs.run.manifest import Manifest

BEST = "best"
_CLOCK_SLACK_SECS = 2.0


def best_of(directory: Path, run: Manifest, history: History | None) -> Scored | None:
    """By the metric that the run's checkpointer was given. A fork counts from where it began."""
    if run.best is None or history is None:
        return None
    scores = Scores(run.best["metric"], run.best["mode"])
    scores.read(history.entries)
    return scores.best(directory, run.fork_mark)


def best_mark(directory: Path, run: Manifest, history: History | None) -> Mark:
    if found := best_of(directory, run, history):
        if found.better_epoch is not None:
            warn(
                f"the best checkpoint, of epoch {found.better_epoch}, is gone. That of epoch "
                f"{found.mark.epoch} is the best of those that are kept"
            )
        return found.mark
    raise ConfigError(
        f"logging.resume_epoch is {BEST!r}, and {directory} has no checkpoint with a value of "
        f"{run.best['metric']!r}"
        if run.best
        else f"logging.resume_epoch is {BEST!r}, and {directory} was not trained with a "
        "checkpointer's best=. Give an epoch: composable-logs show lists them"
    )


def look_up(directory: Path, run: Manifest, asked: int | str | None) -> tuple[Mark | None, bool]:
    """The mark that was asked for, or the newest; and whether its file has been written over."""
    stored = StoredRun(directory, run)
    marks = stored.marks()
    if isinstance(asked, str):
        mark: Mark | None = best_mark(directory, run, stored.history)
    else:
        mark = choose(marks, {}, "latest", asked).mark
    is_overwritten = mark is not None and _is_overwritten(mark, marks, directory, run)
    if mark and not is_overwritten:
        warn_if_written_since(mark, directory)
    return mark, is_overwritten


def warn_if_written_since(mark: Mark, directory: Path) -> None:
    """For a checkpoint outside the run, where another run may save under the same name."""
    file = mark.file(directory)
    if file and mark.written and (written_at(file) or 0) > mark.written + 1:
        warn(
            f"the checkpoint {file} has been written since {directory.name} saved it. Unless it "
            "was only copied, it is a later one or another run's. Give each run's checkpoints a "
            "directory of their own, such as one in log.run_dir"
        )


def _is_overwritten(mark: Mark, marks: Sequence[Mark], directory: Path, run: Manifest) -> bool:
    """As happens to a checkpoint that is always saved under one name."""
    if (file := mark.file(directory)) is None or not file.exists():
        return False
    others = [m for m in marks if m.path == mark.path and m.counters != mark.counters]
    newer_by = file.stat().st_mtime - mark.wall_time
    if any(other.serial > mark.serial for other in others):
        return newer_by > 0
    # The next one may have been written and not yet marked. Copying a run also makes it newer.
    may_be_saving = run.status != "finished" and Path(run.dir).resolve() == directory.resolve()
    return bool(others) and may_be_saving and newer_by > _CLOCK_SLACK_SECS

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
    saved = with_a_checkpoint(marks)
    if isinstance(asked, str):
        mark: Mark | None = best_mark(directory, run, stored.history)
    elif asked is None and marks and marks[-1].reuses_path:
        file = marks[-1].file(directory)
        mark = next((m for m in reversed(saved) if m.file(directory) == file), marks[-1])
    else:
        mark = choose(saved, {}, "latest", asked).mark
    if mark is None:
        return None, False
    mark, is_overwritten = intact(mark, marks, directory, run)
    if not is_overwritten:
        warn_if_written_since(mark, directory)
    return mark, is_overwritten


def with_a_checkpoint(marks: Sequence[Mark]) -> list[Mark]:
    """Those whose counters describe the file that they name."""
    return [mark for mark in marks if not mark.reuses_path]


def intact(mark: Mark, marks: Sequence[Mark], directory: Path, run: Manifest) -> tuple[Mark, bool]:
    """The mark, or if its file is lost, one of the same moment that still has its own.

    Lightning saves `last.ckpt` beside each epoch's file. The flag says that what is returned has
    been written over.
    """
    saved = with_a_checkpoint(marks)
    twins = [m for m in reversed(saved) if m.counters == mark.counters and m.step == mark.step]
    for one in [mark, *twins] if mark.path else ():
        file = one.file(directory)
        if file and file.exists() and not _is_overwritten(one, saved, directory, run):
            return one, False
    return mark, _is_overwritten(mark, saved, directory, run)


def written_over(mark: Mark) -> str:
    path = mark.path_in_run or mark.path
    return f"{path} has been written over since epoch {mark.epoch}, by a later checkpoint"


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

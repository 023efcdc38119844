"""Keeping the logs in step with a trainer that saves and loads its own checkpoints."""

from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet

from composable_logs.attempt.checkpoints import is_gone
from composable_logs.attempt.recorder import Phase
from composable_logs.bucket.address import address_of
from composable_logs.bucket.stand_ins import StandIn, fetch_if_stand_in
from composable_logs.core.errors import LoggingError
from composable_logs.core.mark import Mark, ReusedPath, as_counters
from composable_logs.core.options import PathText
from composable_logs.core.record import DEFAULT_AXIS, DEFAULT_SCOPE, as_step
from composable_logs.manager.manager import LoggerManager
from composable_logs.readers.stored import StoredRun
from composable_logs.run.run import Run

_trained: WeakSet[LoggerManager] = WeakSet()


class Progress(NamedTuple):
    """The counters of a mark, and the last step of `log()` that it includes."""

    epoch: int
    env_step: int
    gradient_step: int
    step: int


def is_first_training(manager: LoggerManager) -> bool:
    return manager not in _trained


def run_of(manager: LoggerManager) -> Run | None:
    """Its run, also for a manager inside another, and for a rank that writes nothing."""
    owner = manager._outermost()
    return owner._open().run or owner._followed


def repeats_a_finished_job(manager: LoggerManager) -> bool:
    return manager._ready().recorder.finished_job is not None


def carries_on_after_a_kill(manager: LoggerManager) -> bool:
    """Whether it resumes an unfinished run from its newest checkpoint, with the same params."""
    run = manager._ready().run
    if not (run and run.previous) or manager._settings.resume_epoch is not None:
        return False
    return run.stored.status != "finished" and not run.attempt["changed_params"]


def restored_mark(manager: LoggerManager) -> Mark | None:
    """The mark at which this attempt began. It is the same on every rank."""
    run = run_of(manager)
    facts = run and run.attempt.get("restored")
    return Mark.from_json(facts) if facts else None


def is_appending(manager: LoggerManager) -> bool:
    return bool(manager._settings.append_to)


def is_closed(manager: LoggerManager) -> bool:
    return manager._ready().recorder.phase in (Phase.CLOSING, Phase.CLOSED)


def every_rank_writes(manager: LoggerManager) -> bool:
    return manager._settings.ranks == "all"


def is_in_a_bucket(manager: LoggerManager) -> bool:
    return (run := run_of(manager)) is not None and address_of(run.dir) is not None


def have_at_hand(manager: LoggerManager, path: PathText | None) -> None:
    """Download a checkpoint that the trainer may load by itself, if it is only in the bucket."""
    if path and StandIn.at(Path(path)):
        fetch_if_stand_in(path, manager.run_dir)


def step_of_checkpoint(manager: LoggerManager, loaded_from: str | None = None) -> int:
    """Where an evaluation belongs that a trainer logs at step 0, as it has not trained.

    That is at the checkpoint which its model was `loaded_from`, or else at the restored one.
    """
    mark = manager._mark() if is_appending(manager) else None
    if mark and loaded_from:
        run_dir, wanted = manager.run_dir, Path(loaded_from).resolve()
        files = ((one, one.file(run_dir)) for one in StoredRun.open(run_dir).marks())
        mark = next((one for one, file in files if file and file.resolve() == wanted), mark)
    return (mark.step or 0) if mark else 0


def start_at(manager: LoggerManager, loaded: Progress | None) -> None:
    """Take the logs back to the checkpoint that a training starts from.

    With none, a resumed run or a fork starts again from zero. A second training in one attempt
    adds to the first.
    """
    if is_appending(manager):
        raise LoggingError(
            "logging.append_to only adds results, and the trainer has begun to train. For that, "
            "use logging.resume or logging.fork_from"
        )
    run = manager._ready().run
    if loaded is not None:
        manager.resume_at(*loaded[:3], step=loaded.step)
    elif is_first_training(manager) and run is not None and run.has_a_past:
        go_back(manager, None)
    _trained.add(manager)


def log_as_of(manager: LoggerManager, data: Any, step: int, trainer_step: int) -> None:
    """`log`, where it is the trainer's step that says whether a checkpoint includes the record."""
    if step == trainer_step:
        manager.log(data, step)
    else:
        pipeline = manager._ready().recorder.pipeline
        stream = pipeline.stream(DEFAULT_SCOPE, DEFAULT_AXIS, "interval")
        pipeline.take_carefully(stream, data, as_step(step), trainer_step)


def log_at_next_step(manager: LoggerManager, data: Any) -> None:
    """`log`, one past the highest step so far. Marks store that step, so a resume counts on."""
    pipeline = manager._ready(to_log=True).recorder.pipeline
    stream = pipeline.stream(DEFAULT_SCOPE, DEFAULT_AXIS, "interval")
    with pipeline.lock:
        step = int(max(stream.top, -1)) + 1
        manager.log(data, step)
        if stream.top < step:  # an interval has skipped the call, which counts all the same
            stream.state, stream.top = (step, *stream.state[1:]), step


def repeat_mark(manager: LoggerManager) -> Mark | None:
    """Set a mark to `go_back` to, between two trainings. It names the last mark's checkpoint.

    It has no step, as the next training may count from zero and none of that belongs to it.
    """
    recorder = manager._ready().recorder
    if recorder.phase is not Phase.WRITING:  # there is nothing to keep
        return recorder.mark
    path = manager.checkpoint_path
    if path and recorder.mark and recorder.mark.reuses_path:
        path = ReusedPath(path)
    manager.mark_checkpoint(*manager._counters(), (lambda *_: path) if path else None)
    return recorder.mark


def go_back(manager: LoggerManager, beginning: Mark | None) -> None:
    """Rewind to this very mark. With none, the run starts again from zero."""
    attempt = manager._ready()
    with attempt.recorder.call("resume_at"):
        attempt.checkpoints.return_to(beginning)


def note_early_stop(manager: LoggerManager, stopped_early: bool) -> None:
    """If so, the run ends `interrupted`, though the program goes on to its end."""
    manager._ready().checkpoints.stopped_early = stopped_early


def mark(manager: LoggerManager, progress: Progress, path: str | None) -> None:
    manager.mark_checkpoint(*progress[:3], lambda *_: path, step=progress.step)


def mark_end(manager: LoggerManager, progress: Progress) -> None:
    """Mark the end of a training, so that a later attempt which only evaluates keeps all of it.

    The mark names the last checkpoint that is still there, however old. A trainer that loads that
    one tells its true counters, and the logs then go back to those.
    """
    path, last, run = manager.checkpoint_path, manager._mark(), manager._ready().run
    if run and last and is_gone(run.dir, last):
        marks = manager._ready().recorder.history().marks
        if kept := [one for one in marks if one.path and not is_gone(run.dir, one)]:
            path, last = str(kept[-1].file(run.dir)), kept[-1]
    if path and last and (last.reuses_path or last.counters != as_counters(*progress[:3])):
        path = ReusedPath(path)
    mark(manager, progress, path)

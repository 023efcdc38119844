"""What a rewind is about to do that its user may not have meant."""

from collections.abc import Iterator

from composable_logs.core.errors import counted
from composable_logs.restore.rewind import Rewind
from composable_logs.run.run import Run


def surprises(run: Run, rewind: Rewind, *, consulted: bool) -> Iterator[str]:
    """`consulted` says whether the caller has looked at the restore state."""
    mark = rewind.mark
    had_finished = run.is_idle and run.stored.status == "finished"
    lost = rewind.count_lost() if had_finished else 0
    if mark is None and had_finished:
        yield (
            "the run had finished, and this attempt does not go on from a checkpoint. It starts "
            f"again, and sets aside {counted(lost, 'record')} in rewound/. For a new run, turn "
            "resume off. To add results to the old one, use logging.append_to"
        )
    elif mark is None and run.manifest.parent:
        yield "the fork does not go on from a checkpoint, so its parent's history is set aside"
    elif mark and lost:
        yield (
            f"the run had finished. This attempt goes back to epoch {mark.epoch}, and sets aside "
            f"{counted(lost, 'record')} in rewound/. To add results and keep everything, use "
            "logging.append_to; to branch off, logging.fork_from"
        )
    if outdated := rewind.count_outdated():
        yield (
            f"the run keeps {counted(outdated, 'record')} that scripts have appended. Any that "
            "are about checkpoints which it now abandons will stand beside the results of the new "
            "ones. To keep the two apart, use logging.fork_from"
        )
    for child in rewind.dropped_windows():
        yield (
            f"{child!r} had a reducer at the checkpoint, and has none now. What it had gathered "
            "since its last record is not written. To keep that, go on from this checkpoint with "
            "the earlier logging.reduce"
        )
    if mark and not consulted:
        yield (
            f"the run is resumed at epoch {mark.epoch}, and restore_data() was not called. A loop "
            "that starts from zero will mix its records with the earlier ones"
        )

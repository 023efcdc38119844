"""Before anything is written: making sure that the journal has all that the stores hold."""

from collections.abc import Callable, Iterable, Sequence

from composable_logs.core.errors import warn
from composable_logs.core.mark import Mark
from composable_logs.journal.history import History
from composable_logs.journal.writer import JournalWriter
from composable_logs.restore.importing import Import
from composable_logs.restore.old_journal import OldJournal
from composable_logs.restore.sources import Source, survey


def import_if_needed(
    journal: JournalWriter,
    history: History,
    sources: Callable[[], Sequence[Source]],
    *,
    last_marks: Iterable[Mark] = (),
    is_stale: bool = False,
) -> bool:
    """Import the stores if the journal is empty, stale or damaged. Returns whether it did.

    `last_marks` are the newest that each store holds. A journal is stale in a run that is still
    in format 1, where it can only be left from an import that was cut short.
    """
    trouble = None if is_stale else _trouble(history, last_marks)
    if history.written and not is_stale and trouble is None:
        return False
    has_journal = bool(history.written) and not is_stale
    survey(found := sources(), has_journal=has_journal)
    if not any(source.holds_something for source in found) and not history.end:
        return False
    if trouble:
        warn(f"{trouble}. The journal is mended from the backends' files, as far as they have it")
    work = Import(found, OldJournal(history if has_journal else History(history.dir, [])))
    journal.add_unannounced(work.rows(), kept=0)
    for name in work.incomplete():
        warn(
            f"some of what {name!r} took is neither in the journal nor in its own files. It is "
            "filled from what the other children took when the run next logs to it, or by replay"
        )
    return True


def _trouble(history: History, last_marks: Iterable[Mark]) -> str | None:
    if damage := history.first_damage():
        return str(damage)
    newest = history.marks[-1].serial if history.marks else 0
    for mark in last_marks if history.written else ():
        if mark.id not in history.mark_numbers and mark.serial > newest:
            return (
                f"{history.written[-1].path} has lost its end, with the mark of epoch {mark.epoch}"
            )
    return None

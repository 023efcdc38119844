"""Before anything is written: making sure that the journal has all that the stores hold."""

from collections.abc import Callable, Iterable, Sequence

from composable_logs.core.errors import warn
from composable_logs.core.mark import Mark
from composable_logs.journal.appended import Originals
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
    held_marks: Iterable[Sequence[Mark]] = (),
    is_stale: bool = False,
    store_is_back: bool = False,
) -> bool:
    """Import the stores if the journal is empty, stale or damaged. Returns whether it did.

    `held_marks` has those of each store. A journal is stale in a run that is still in format 1,
    where it can only be left from an import that was cut short. `store_is_back` says that a store
    which the last import could not read is selected again.
    """
    trouble = None if is_stale else _trouble(history, held_marks)
    if history.written and not is_stale and trouble is None and not store_is_back:
        return False
    has_journal = bool(history.written) and not is_stale
    survey(found := sources(), has_journal=has_journal)
    if not any(source.holds_something for source in found) and not history.end:
        return False
    if trouble:
        warn(f"{trouble}. The journal is mended from the backends' files, as far as they have it")
    old = OldJournal(history if has_journal else History(history.dir, []))
    work = Import(found, old, Originals(history.dir))
    journal.add_unannounced(work.rows(), kept=0)
    for name in work.incomplete():
        warn(
            f"{name!r} is not selected, so its records cannot be read into the journal. They are "
            "taken in when the run is next resumed with it"
            if name in work.unread
            else f"some of what {name!r} took is neither in the journal nor in its own files. It "
            "is filled from what the other children took when the run next logs to it, or by replay"
        )
    return True


def _trouble(history: History, held_marks: Iterable[Sequence[Mark]]) -> str | None:
    if damage := history.first_damage():
        return str(damage)
    newest = history.marks[-1].serial if history.marks else 0
    for marks in filter(None, held_marks) if history.written else ():
        is_of_this_run = not newest or any(mark.id in history.mark_numbers for mark in marks)
        mark = marks[-1]
        if is_of_this_run and mark.id not in history.mark_numbers and mark.serial > newest:
            return (
                f"{history.written[-1].path} has lost its end, with the mark of epoch {mark.epoch}"
            )
    return None

"""Opening a run's journal for writing, and importing into it what it lacks."""

from composable_logs.attempt.recorder import Recorder
from composable_logs.core import disk
from composable_logs.journal.history import DIR_NAME, History
from composable_logs.restore.mending import import_if_needed
from composable_logs.restore.sources import Source, source_of, stored_sources
from composable_logs.run.manifest import FORMAT_VERSION
from composable_logs.run.run import Run


def open_journal(run: Run, recorder: Recorder) -> None:
    reached = 0 if run.rank else run.manifest.journal_end
    history = History.read(run.dir / DIR_NAME, run.rank, reached)
    recorder.open_journal(history, run.rank, len(run.manifest.attempts))


def prepare_journal(run: Run, recorder: Recorder) -> int:
    """Once the children are known. Returns the entry at which the run begins.

    A new run's journal takes in what a child with a directory of its own already holds.
    """
    fanout, known = recorder.fanout, run.manifest.children if run.previous else {}
    journal, history = fanout.journal, recorder.history()
    assert journal is not None
    stores = [store for store in fanout.stores if run.previous or store.child.fixed_dir]
    gone = {s.name for s in stores if s.name in known and not s.backend.log_dir.is_dir()}
    for store in fanout.stores:
        disk.make_dir(store.backend.log_dir)

    def sources() -> list[Source]:
        present = [store for store in stores if store.name in known or not known]
        found = [source_of(s.name, s.backend, known.get(s.name)) for s in present]
        for source in found:
            source.is_gone = source.name in gone
        others = {
            name: place for name, place in known.items() if all(s.name != name for s in present)
        }
        return [*found, *stored_sources(others, run.dir, run.rank)]

    # A directory that was named outright may since have been written by another run.
    asked = [s for s in stores if known.get(s.name, {}).get("current") and not s.child.fixed_dir]
    held = [fanout.ask(s, lambda s=s: s.cursor_file().read().marks()[-1:]) for s in asked]  # type: ignore[misc]
    is_stale = run.manifest.format_version < FORMAT_VERSION or run.previous is None
    if stores or run.previous:
        last_marks = [mark for marks in held for mark in marks or ()]
        if import_if_needed(journal, history, sources, last_marks=last_marks, is_stale=is_stale):
            history = recorder.history()
    run.manifest.format_version = FORMAT_VERSION
    recorder.continue_journal(history)
    return 0 if run.previous or history.marks else history.end

"""Opening a run's journal for writing, and importing into it what it lacks."""

from composable_logs.attempt.recorder import Recorder
from composable_logs.core import disk
from composable_logs.core.errors import ConfigError
from composable_logs.readers.stored import journal_of
from composable_logs.restore.forking import begin_with_parent
from composable_logs.restore.mending import import_if_needed
from composable_logs.restore.sources import Source, source_of, stored_sources
from composable_logs.run.manifest import FORMAT_VERSION
from composable_logs.run.run import Run


def open_journal(run: Run, recorder: Recorder) -> None:
    history = journal_of(run.dir, run.manifest, run.rank)
    recorder.open_journal(history, run.rank, len(run.manifest.attempts))


def prepare_journal(run: Run, recorder: Recorder) -> int:
    """Once the children are known. Returns the entry at which the run begins.

    A new run's journal takes in what a child with a directory of its own already holds.
    """
    fanout, known = recorder.fanout, run.manifest.children if run.previous else {}
    journal, history = fanout.journal, recorder.history()
    assert journal is not None
    if parent := run.manifest.parent:
        _refuse_parents_places(run, recorder)
        has_written = any(store.cursor_file().read().cursors for store in fanout.stores)
        if not history.end and not (run.previous and has_written):
            children = [store.child for store in fanout.stores]
            begin_with_parent(run.dir, parent, journal, children, run.site)
            history = recorder.history()
    stores = [s for s in fanout.stores if run.previous or (s.child.fixed_dir and not parent)]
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

    # A directory outside the run may since have been written by another run, or another copy.
    inside = (s for s in stores if not s.child.fixed_dir and not s.child.root)
    asked = [s for s in inside if known.get(s.name, {}).get("current")]
    held = [fanout.ask(s, lambda s=s: s.cursor_file().read().marks()) or [] for s in asked]  # type: ignore[misc]
    is_back = any(store.name in history.unread for store in stores)
    is_stale = run.manifest.format_version < FORMAT_VERSION or run.previous is None
    if (stores or run.previous) and import_if_needed(
        journal, history, sources, held_marks=held, is_stale=is_stale, store_is_back=is_back
    ):
        history = recorder.history()
    run.manifest.format_version = FORMAT_VERSION
    recorder.continue_journal(history)
    return 0 if run.previous or history.marks else history.end


def _refuse_parents_places(run: Run, recorder: Recorder) -> None:
    """A store with a directory of its own would be rewound there, and that may be the parent's."""
    for store in recorder.fanout.stores:
        is_new = store.name not in run.manifest.children
        if is_new and store.child.fixed_dir and store.cursor_file().read().cursors:
            raise ConfigError(
                f"logger.{store.name} would write into {store.child.fixed_dir}, which holds "
                "another run. Give the fork's child a directory of its own, or a root_dir"
            )

"""The checkpoints of one writer: those that wait to be sent, and those that the bucket keeps."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from composable_logs.bucket.client import Bucket
from composable_logs.bucket.files import remove
from composable_logs.bucket.head import Saved
from composable_logs.bucket.marks import file_of, place_of
from composable_logs.bucket.snapshot import Snapshot, Spoiled
from composable_logs.bucket.stand_ins import StandIn, are_alike, parts_at
from composable_logs.core.errors import LoggingError
from composable_logs.core.mark import Counters, Mark
from composable_logs.core.worker import Job, Worker

#: A smaller checkpoint is copied at once, as that takes less time than handing the work over.
_SMALL_BYTES = 256 << 10
#: For so long after rank 0's mark, other ranks may have added their files to a directory.
_SHARDS_SECS = 60.0


class Kept:
    """One writer's checkpoints: `pending` until their marks are sent, `saved` in the bucket.

    The training thread adds them. The uploader's thread sends and prunes them.
    """

    def __init__(self, run_dir: Path, scratch: Path, saved: Mapping[str, Saved]) -> None:
        #: By the ids of their marks, oldest first.
        self.saved = dict(saved)
        self.pending: dict[str, Snapshot] = {}
        self._run_dir, self._scratch = run_dir, scratch
        self._places = {one.place for one in saved.values()}
        self._counters: dict[str, Counters] = {}
        self._numbers: dict[str, int] = {}
        self._copier = Worker("checkpoint copies", lambda: None, None)
        self._copying: Job | None = None
        self._sending: Snapshot | None = None
        self._reserved: list[Snapshot] = []
        self._has_shards = False

    # On the training thread

    def add(self, mark: Mark) -> None:
        """Take a snapshot of a checkpoint, before its mark is in the journal.

        The files are copied, and not only linked, if the trainer may write them again in place.
        """
        source = file_of(mark, self._run_dir)
        if self._run_dir.resolve().is_relative_to(source.resolve()):
            raise LoggingError(
                f"the checkpoint is {source}, which holds the whole run. With a bucket as the "
                "root, a checkpoint function must return its own file or directory"
            )
        snapshot = Snapshot(mark, source, self._scratch / mark.id)
        is_at_risk = snapshot.lacks_links or snapshot.place in self._places or not self._places
        copies = is_at_risk and not mark.reuses_path
        if copies and sum(part.size for part in snapshot.parts.values()) < _SMALL_BYTES:
            snapshot.copy()
            copies = False
        self._places.add(snapshot.place)
        self.pending[mark.id] = snapshot
        job = self._copier.submit(partial(self._tidy_and_copy, snapshot, copies))
        self._copying = job if copies else self._copying

    def wait_for_copies(self) -> None:
        """Call this before the trainer writes the next checkpoint, maybe over the last."""
        if self._copying:
            self._copying.result()

    def _tidy_and_copy(self, newest: Snapshot, copies: bool) -> None:
        self._drop_the_outdated(list(self.pending.values()), newest)
        if copies:
            newest.copy()

    def _drop_the_outdated(self, snapshots: list[Snapshot], newest: Snapshot) -> None:
        """Drop what the trainer has deleted or replaced, so that an outage cannot fill the disk."""
        for older in snapshots if newest.parts else ():
            is_spared = older is self._sending or older in self._reserved
            if older.taken_at >= newest.taken_at or older.is_dropped or is_spared:
                continue
            is_replaced = older.place == newest.place and not are_alike(older.parts, newest.parts)
            if is_replaced or not older.is_kept_by_the_trainer():
                older.is_dropped = True
                older.discard()

    # On the uploader's thread

    def expect_shards(self) -> None:
        """Other ranks may add files to a checkpoint's directory after it has been marked."""
        self._has_shards = True

    def _is_whole_without_source(self, snapshot: Snapshot) -> bool:
        """Whether it can be sent once the trainer has deleted or replaced the checkpoint.

        A directory with shards cannot, as the snapshot may have no links to other ranks' files.
        """
        return snapshot.is_one_file() or not self._has_shards

    def adopt(self, mark: Mark, written_by: float) -> None:
        """Add the checkpoint of an unsent mark that `add` never saw, such as a killed job's.

        If a file is newer than `written_by`, it was saved again since, and nothing is added.
        """
        if mark.id in self.saved or mark.id in self.pending:
            return
        source = file_of(mark, self._run_dir)
        limit = written_by + _SHARDS_SECS * (self._has_shards and source.is_dir())
        with suppress(OSError, LoggingError):  # the mark then goes without it
            times = [part.mtime_ns / 1e9 for part in parts_at(source).values()]
            if times and max(times) <= limit:
                self.add(mark)

    def reserve(self, settled_if_before: float) -> None:
        """Keep the newest checkpoint that has settled, and the next that will, until they are sent.

        A trainer that saves very often would otherwise replace each one before it could go.
        """
        unsent = (one for id, one in list(self.pending.items()) if id not in self.saved)
        waiting = [one for one in unsent if not one.is_dropped]
        settled = sum(one.taken_at <= settled_if_before for one in waiting)
        chosen, before = waiting[max(settled - 1, 0) : settled + 1], self._reserved
        self._reserved = [one for one in chosen if self._is_whole_without_source(one)]
        if waiting:
            self._drop_the_outdated([one for one in before if one in waiting], waiting[-1])

    def send(
        self, snapshot: Snapshot, bucket: Bucket, key: str, progress: Callable[[], None]
    ) -> None:
        """Afterwards the snapshot is in `saved`, or dropped. If a request fails, it still waits."""
        if not (self._is_whole_without_source(snapshot) or snapshot.is_kept_by_the_trainer()):
            snapshot.is_dropped = True
        self._sending, mark = snapshot, snapshot.mark
        try:
            self.wait_for_copies()
            if not snapshot.is_dropped:  # other ranks, or a thread, may have gone on saving it
                snapshot.take_new_files()
            if same := self._same_as(snapshot):
                self.saved[mark.id] = Saved.of(mark, same.key, same.parts)
            elif snapshot.parts and not snapshot.is_dropped:
                self.saved[mark.id] = snapshot.send(bucket, key, progress)
        except Spoiled:
            snapshot.is_dropped = snapshot.is_spoiled = True
        finally:
            self._sending = None
        snapshot.is_dropped = mark.id not in self.saved
        snapshot.discard()

    def _same_as(self, snapshot: Snapshot) -> Saved | None:
        """The checkpoint in the bucket that has the snapshot's contents already, if any.

        Equal sizes and times count only for a mark that has saved nothing new.
        """
        mark = snapshot.mark
        for mark_id, saved in reversed(self.saved.items()):
            if snapshot.stand_in and snapshot.stand_in.saved.key == saved.key:
                return saved
            is_repeated = mark.reuses_path or self._counters.get(mark_id) == mark.counters
            is_alike = saved.name == snapshot.source.name and are_alike(saved.parts, snapshot.parts)
            if is_repeated and is_alike:
                return saved
        return None

    def note_mark(self, mark: Mark, number: int) -> None:
        """To be called for each mark in the journal, with the number of its entry."""
        self._counters[mark.id], self._numbers[mark.id] = mark.counters, number

    def note_sent(self, mark: Mark) -> None:
        """A mark has been sent. Earlier checkpoints with the same path count as displaced."""
        self.pending.pop(mark.id, None)
        own, place = self.saved.get(mark.id), place_of(mark)
        for mark_id, saved in list(self.saved.items()) if not mark.reuses_path else ():
            is_earlier = self._numbers.get(mark_id, 0) < self._numbers[mark.id]
            # A path outside the run may be relative, and so be another on each machine.
            is_there = saved.place == place or (not saved.path_in_run and saved.path == mark.path)
            if is_earlier and is_there and not (own and own.key == saved.key):
                self.saved[mark_id] = replace(saved, is_displaced=True)

    def gone(self) -> set[str]:
        """The marks whose checkpoints the trainer has deleted."""
        files = ((id, file_of(one.mark(id), self._run_dir)) for id, one in list(self.saved.items()))
        return {mark_id for mark_id, file in files if not file.exists()}

    def unwanted(self, gone: Collection[str], live: Sequence[Mark]) -> set[str]:
        """The marks whose checkpoints are gone or displaced. The newest checkpoint always stays."""
        last = next((self.saved[m.id].key for m in reversed(live) if m.id in self.saved), None)
        return {
            mark_id
            for mark_id, saved in self.saved.items()
            if (saved.is_displaced or mark_id in gone) and saved.key != last
        }

    def prune(self, marks: Iterable[str]) -> None:
        for mark_id in marks:
            saved = self.saved.pop(mark_id)
            stand_in = StandIn.at(file := file_of(saved.mark(mark_id), self._run_dir))
            if stand_in and all(one.key != stand_in.saved.key for one in self.saved.values()):
                remove(file)

    def stop(self) -> None:
        self._copier.stop()

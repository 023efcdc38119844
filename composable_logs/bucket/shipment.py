"""One round of sending: checkpoints, media and files, and then the head that names them."""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from composable_logs.bucket import layout, pieces
from composable_logs.bucket.backlog import Backlog
from composable_logs.bucket.client import BucketError, each
from composable_logs.bucket.head import JOB, Head, head_key, rank_of
from composable_logs.bucket.hold import Hold
from composable_logs.bucket.kept import Kept
from composable_logs.bucket.marks import LiveMarks, mark_in, place_of
from composable_logs.bucket.outboxes import outbox_files, outbox_folders
from composable_logs.bucket.snapshot import Snapshot
from composable_logs.core.errors import LoggingError
from composable_logs.core.mark import Mark
from composable_logs.core.options import BUCKET_URL
from composable_logs.journal import appended
from composable_logs.journal.chain import Known
from composable_logs.journal.history import DIR_NAME, Scanner
from composable_logs.journal.samples import sample_files
from composable_logs.run import code, output_log
from composable_logs.run.manifest import FILE_NAME, Manifest


class ObjectsLost(LoggingError):
    """The bucket no longer has all that was sent."""


class Shipment:
    """The sending of one writer's part, in rounds. A failed round is taken up by the next."""

    def __init__(self, hold: Hold, run_dir: Path, kept: Kept, progress: Callable[[], None]) -> None:
        self._hold, self._bucket, self._dir, self._kept = hold, hold.bucket, run_dir, kept
        self._progress = progress
        self._rank, run = rank_of(hold.writer), Manifest.read(run_dir)
        self._journal = run_dir / DIR_NAME
        if self._rank is None:
            self._journal /= f"{appended.DIR_NAME}/{hold.writer.removeprefix('script-')}"
        known = Known(run.journal_end, run.journal_segments) if self._rank == 0 else Known()
        self.backlog = Backlog(Scanner(self._journal, self._rank or 0, known), kept, run.fork_mark)
        self._ranks = max(attempt.get("writing_ranks", 1) for attempt in run.attempts)
        if self._ranks > 1 or any(one.get("launch") for one in run.attempts):
            kept.expect_shards()
        self._files = dict(hold.head.files)
        #: The size and time of each file that is no segment, when it was last sent.
        self._stamps: dict[str, tuple[int, int]] = {}
        self._media: set[str] | None = None
        self._snapshot_keys: dict[str, str] = {}
        #: An earlier process may have left objects that no head names.
        self._has_garbage = True
        self._was_gone: set[str] = set()
        self._of_rank_0 = Scanner(run_dir / DIR_NAME, 0), LiveMarks()
        self._read_on()

    def announce(self) -> None:
        """Send only the head, without the notes on tracking services, which go stale from now."""
        run = self._read_run()
        self._read_on()
        folders = outbox_folders(run, self._rank or 0)
        self._files = {n: p for n, p in self._files.items() if n.rpartition("/")[0] not in folders}
        self._hold.commit(self._head(run))

    def send(self, *, settle: float, seconds: float) -> list[Snapshot]:
        """One round. Checkpoints go once `settle` seconds old, and none is begun after `seconds`.

        Returns the last checkpoint in a list, if it turned out to be spoiled or not to exist.
        """
        return self._round(settle, seconds, None)

    def finish(self, gone: set[str]) -> list[Snapshot]:
        """The last round, which lets go of the head. `gone` are further marks to prune."""
        return self._round(0, math.inf, gone)

    def _round(self, settle: float, seconds: float, last: set[str] | None) -> list[Snapshot]:
        """`last` is None, except in the last round, where it has the further marks to prune."""
        # These files are read before the journal, so that none names an entry which is not sent.
        run = self._read_run()
        for name in self._side_files(run, with_outboxes=last is not None):
            self._send_side_file(name)
        self._read_on()
        spoiled, failure = [], None
        try:
            spoiled = self._send_checkpoints(settle, seconds)
        except BucketError as error:  # the records before its mark can go all the same
            failure = error
        self._send_journal(is_last=last is not None)
        self._prune(last)
        head = self._head(run)
        self._has_garbage |= not set(self._hold.head.keys()) <= set(head.keys())
        # List before the commit. If that succeeds, no later holder has written any listed object.
        listed: set[str] = set()
        if self._has_garbage or last is not None:
            self._check_objects(head, listed := self._bucket.keys(self._hold.writer))
        self._hold.commit(head, lets_go=last is not None and not failure)
        begun = tuple(f"{key}/" for key in self._snapshot_keys.values())
        with suppress(BucketError):  # the next round, or the next attempt, deletes them
            self._bucket.delete(key for key in listed - {*head.keys()} if not key.startswith(begun))
            self._has_garbage = False
        if failure:
            raise failure
        return spoiled

    def _check_objects(self, head: Head, listed: set[str]) -> None:
        """If objects are missing, commit a head without them and raise, so they are sent again."""
        if lost := {*head.keys()} - listed:
            files = {n: p for n, p in head.files.items() if lost.isdisjoint(k for k, *_ in p)}
            for mark_id, saved in head.checkpoints.items():
                if not lost.isdisjoint(map(saved.key_of, saved.parts)):
                    del self._kept.saved[mark_id]
            self._hold.commit(replace(head, files=files, checkpoints=dict(self._kept.saved)))
            raise ObjectsLost(
                f"{len(lost)} objects under {self._bucket.address} have been deleted by something "
                "else. What this machine has of them is sent again"
            )

    def _read_run(self) -> dict[str, Any]:
        run: dict[str, Any] = json.loads((self._dir / FILE_NAME).read_bytes())
        return run if BUCKET_URL.match(run["dir"]) else run | {"dir": str(self._bucket.address)}

    def _read_on(self) -> None:
        sent = {self._dir / name: pieces.size_of(parts) for name, parts in self._files.items()}
        self.backlog.read_on(sent)

    def _head(self, run: dict[str, Any]) -> Head:
        before, marks = self._hold.head, self.backlog.marks.all()
        is_the_jobs = self._hold.writer == JOB
        return Head(
            run=self.backlog.as_far_as_sent(run) if is_the_jobs else {},
            files=dict(self._files),
            checkpoints=dict(self._kept.saved),
            marked=marks[-1].counters if marks else (),
            media=before.media if self._media is None else len(self._media),
        )

    # Checkpoints

    def _send_checkpoints(self, settle: float, seconds: float) -> list[Snapshot]:
        began, spoiled = time.monotonic(), []
        self._kept.reserve(settled_if_before=began - settle)
        for snapshot in self.backlog.snapshots():
            if snapshot.taken_at > (now := time.monotonic()) - settle or now > began + seconds:
                return []
            snapshot.is_dropped |= self._is_rank_0s(snapshot.mark)
            key = self._snapshot_keys.setdefault(snapshot.mark.id, self._hold.new_key())
            self._kept.send(snapshot, self._bucket, f"{key}/{snapshot.source.name}", self._progress)
            del self._snapshot_keys[snapshot.mark.id]
            self._has_garbage |= snapshot.is_spoiled
            is_absent = not (snapshot.parts or snapshot.mark.reuses_path or self._rank)
            spoiled = [snapshot] * (snapshot.is_spoiled or (is_absent and not snapshot.stand_in))
        return spoiled

    def _is_rank_0s(self, mark: Mark) -> bool:
        """Whether a further rank has only marked the file that rank 0 has saved."""
        scanner, marks = self._of_rank_0
        for entry in scanner.new_entries() if self._rank else ():
            marks.read(entry, mark_in(entry))
        return any(place_of(theirs) == place_of(mark) for theirs in marks.all())

    def _prune(self, last: set[str] | None) -> None:
        """While the job runs, a file must be gone in two rounds: it may just be being replaced."""
        gone, live = self._kept.gone(), self.backlog.marks.all()
        sure, self._was_gone = gone & self._was_gone if last is None else gone | last, gone
        if unwanted := self._kept.unwanted(sure, live):
            self._kept.prune(unwanted - self._needed_by_other_ranks(live))

    def _needed_by_other_ranks(self, live: list[Mark]) -> set[str]:
        """A resume goes back to a checkpoint that every rank's journal in the bucket has."""
        others = [head_key(f"rank{rank}") for rank in range(self._ranks) if rank != self._rank]
        found = (one for one in each(self._bucket.find, others) if one)
        marked = [Head.parse(one.data, self._bucket.address).marked for one in found]
        if (floor := min(filter(None, marked), default=None)) is None:
            return set()
        saved = [mark for mark in live if mark.id in self._kept.saved]
        first = max((m.counters for m in saved if m.counters <= floor), default=floor)
        return {mark.id for mark in saved if mark.counters >= first}

    # Files

    def _send_journal(self, *, is_last: bool) -> None:
        if ready := self.backlog.ready(is_last=is_last):
            self._send_media()
        for path, end in {item.entry.path: item.entry.end for item in ready}.items():
            self._grow(path.relative_to(self._dir).as_posix(), end)
        self.backlog.note_sent(ready)

    def _send_media(self) -> None:
        if not (here := layout.media_on_disk(self._dir)):
            return
        sent = self._media = self._media or layout.media_in_bucket(self._bucket)

        def send(name: str) -> None:
            content = (self._dir / DIR_NAME / layout.MEDIA / name).read_bytes()
            self._bucket.put(f"{layout.MEDIA}/{name}", content)
            sent.add(name)
            self._progress()

        each(send, sorted(here - sent))

    def _side_files(self, run: dict[str, Any], *, with_outboxes: bool) -> Iterator[str]:
        """The names of the writer's files that are sent, besides the segments and `run.json`."""
        paths = [self._journal / appended.SCRIPT_FILE]
        paths += [one.path for one in sample_files(self._journal) if one.rank == self._rank]
        if self._rank == 0:
            paths += [self._dir / output_log.FILE_NAME, *(self._dir / code.DIR_NAME).glob("[!.]*")]
        yield from (path.relative_to(self._dir).as_posix() for path in paths if path.is_file())
        if with_outboxes and self._rank is not None:
            yield from outbox_files(self._dir, run, self._rank)

    def _send_side_file(self, name: str) -> None:
        """Send what a file has gained, or all of it if it has been written anew."""
        facts, parts = (self._dir / name).stat(), self._files.get(name, [])
        if self._stamps.get(name) != (stamp := (facts.st_size, facts.st_mtime_ns)):
            if pieces.intact_bytes(self._dir / name, parts) < pieces.size_of(parts):
                del self._files[name]
            self._grow(name, None)
            self._stamps[name] = stamp

    def _grow(self, name: str, end: int | None) -> None:
        def new_key() -> str:
            return f"{self._hold.new_key()}/{name}"

        before = self._files.get(name, [])
        for parts in pieces.grown(self._bucket, self._dir / name, before, end, new_key):
            self._files[name] = parts
            self._progress()

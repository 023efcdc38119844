"""A reader's copy of a run in a bucket. It has the run's journal, and no backend's files."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

from composable_logs.bucket import layout
from composable_logs.bucket.address import BOOKKEEPING, Address, address_of, note_address
from composable_logs.bucket.client import Bucket, Missing, despite_merges
from composable_logs.bucket.files import draft_name, remove, set_aside, write
from composable_logs.bucket.head import JOB, Head, writer_of
from composable_logs.bucket.hold import is_void
from composable_logs.bucket.unsent import has_unsent
from composable_logs.run import lock
from composable_logs.run.heartbeat import Claim, claims_to
from composable_logs.run.manifest import FILE_NAME
from composable_logs.run.tags import FILE_NAME as TAGS_FILE

_STATE_FILE = "copy.json"
LOCK_FILE = ".copy-lock"
#: The machine in a copy's claim. It is never this one, so the claim is judged by its age alone.
_ELSEWHERE = "0" * 12


class Depth(IntEnum):
    """How much of a run is fetched."""

    #: Its params, status and tags.
    HEADS = 0
    #: Also its journal, its provenance and a stand-in for each checkpoint.
    RECORDS = 1
    MEDIA = 2


@dataclass
class _State:
    """What a copy has."""

    run_id: str = ""
    #: The bucket's tag of each head, as of the last fetch of the heads, and of the records.
    heads: dict[str, str] = field(default_factory=dict)
    records: dict[str, str] = field(default_factory=dict)
    #: What `run.json` said of the journal when the records were last fetched.
    journal: dict[str, Any] = field(default_factory=dict)
    #: The count of media in each writer's head; None until a reader has wanted any.
    media: dict[str, int] | None = None

    def has(self, tags: dict[str, str], depth: Depth) -> bool:
        has_media = depth < Depth.MEDIA or self.media is not None
        return self.heads == tags and (not depth or self.records == tags) and has_media


class Copy:
    """A reader's copy of one run. It fetches only what it lacks, and processes may share it."""

    def __init__(self, address: Address, directory: Path) -> None:
        self.address, self.dir = address, directory

    @classmethod
    def at(cls, directory: Path) -> "Copy | None":
        address = is_a_copy(directory) and address_of(directory)
        return cls(address, directory) if address else None

    def deepen(self, depth: Depth) -> None:
        """Update it only if its last update was to a lesser depth."""
        if not (state := self._state()).has(state.heads, depth):
            self.update(depth)

    def update(self, depth: Depth, objects: dict[str, str] | None = None) -> None:
        """Fetch what has changed. `objects` is `Listed.tags` of its address, if that is at hand."""
        bucket = Bucket(self.address)
        objects = bucket.list().tags if objects is None else objects
        tags = {key: tag for key, tag in objects.items() if key == TAGS_FILE or writer_of(key)}
        if FILE_NAME not in tags:
            self.drop()
        elif not (self._state().has(tags, depth) and (self.dir / FILE_NAME).is_file()):
            with lock.locked(self.dir / LOCK_FILE):
                despite_merges(lambda: self._fetch(bucket, tags, depth))

    def drop(self) -> None:
        """Empty the copy of a deleted run. If a script has unsent records here, it is set aside."""
        if is_a_copy(self.dir):
            found = [path for path in self.dir.iterdir() if not path.name.startswith(LOCK_FILE)]
            aside = set_aside(self.dir, found)
            if not has_unsent(aside):
                remove(aside.parent)

    def _fetch(self, bucket: Bucket, tags: dict[str, str], depth: Depth) -> None:
        stored, state = bucket.find(FILE_NAME), self._state()
        head = Head.parse(stored.data, self.address / FILE_NAME) if stored else Head()
        if state.run_id != head.run.get("id"):
            self.drop()
            state = _State(head.run.get("id", ""))
        if not (stored and head.run):  # a new run has so far only taken its name
            return
        note_address(self.dir, self.address)
        if not is_a_copy(self.dir):
            self._write_state(state)
        if state.heads.get(TAGS_FILE) != tags.get(TAGS_FILE):
            self._fetch_tags(bucket)
        if depth:
            # There may be many scripts. They have no checkpoints, and most have long ended.
            known = state.records if depth < Depth.MEDIA or state.media is not None else {}
            wanted = [k for k, tag in tags.items() if k.startswith("rank") or known.get(k) != tag]
            heads = {JOB: head} | layout.other_heads(bucket, wanted)
            self._fetch_records(bucket, heads, state, depth)
            state.records = tags
            state.journal = {key: head.run[key] for key in ("journal_end", "journal_segments")}
        run = head.run | {"journal_end": 0, "journal_segments": []} | state.journal
        self._show_life(head, stored.written)
        write(self.dir / FILE_NAME, json.dumps(run | {"dir": str(self.dir)}).encode())
        state.heads = tags
        self._write_state(state)

    def _fetch_tags(self, bucket: Bucket) -> None:
        try:
            write(self.dir / TAGS_FILE, bucket.read(TAGS_FILE))
        except Missing:
            remove(self.dir / TAGS_FILE)

    def _fetch_records(
        self, bucket: Bucket, heads: layout.Heads, state: _State, depth: Depth
    ) -> None:
        """Once any reader has wanted media, they come with all new records, whatever `depth`."""
        counts = (state.media or {}) | {writer: head.media for writer, head in heads.items()}
        if counts != state.media and (depth == Depth.MEDIA or state.media is not None):
            if any(counts.values()):
                layout.fetch_media(bucket, self.dir)
            state.media = counts
        for writer, head in heads.items():
            is_here = has_unsent(self.dir, writer)
            layout.fetch_files(bucket, self.dir, writer, head, keeps_own=is_here)
        layout.Placement(self.address, self.dir, None, replaces=True).carry_out(heads)

    def _show_life(self, head: Head, written: float) -> None:
        """Show a live holder as a claim to the copy's lock, so the status is read as on a disk."""
        holder, wanted = head.holder, None
        if holder and holder.holds and not is_void(holder):
            # Ranks would join a dead attempt if its successor's beats passed for its own.
            token = head.run["attempts"][-1]["holder"] if head.attempt else holder.token
            who = _ELSEWHERE, 0, 0, holder.stale_secs, token
            wanted = Claim(self.dir / lock.FILE_NAME, "job", *who).path
            (draft := self.dir / draft_name()).touch()  # any other time would look like a beat
            os.utime(draft, (written + 1, written + 1))  # the bucket's clock gives whole seconds
            draft.replace(wanted)
        for claim in claims_to(self.dir / lock.FILE_NAME):
            if claim.path != wanted:
                remove(claim.path)

    def _state(self) -> _State:
        with suppress(FileNotFoundError):
            return _State(**json.loads((self.dir / BOOKKEEPING / _STATE_FILE).read_bytes()))
        return _State()

    def _write_state(self, state: _State) -> None:
        write(self.dir / BOOKKEEPING / _STATE_FILE, json.dumps(vars(state)).encode())


def is_a_copy(directory: Path) -> bool:
    return os.path.isfile(f"{directory}/{BOOKKEEPING}/{_STATE_FILE}")


def deepen(directory: Path, depth: Depth) -> None:
    """Fetch what a copy lacks at that depth. For any other directory it does nothing."""
    if copy := Copy.at(directory):
        copy.deepen(depth)


def shown_as(directory: Path) -> str:
    """What to call a run's directory in output: its path, or for a copy its address."""
    return str(copy.address if (copy := Copy.at(directory)) else directory)

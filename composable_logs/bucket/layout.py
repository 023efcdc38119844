"""Laying out in a local directory what a run's heads name."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from composable_logs.bucket import pieces
from composable_logs.bucket.address import BOOKKEEPING, Address, is_plain_name
from composable_logs.bucket.client import Bucket, each
from composable_logs.bucket.files import remove, write
from composable_logs.bucket.head import JOB, Head, Saved, head_key, rank_of, writer_of
from composable_logs.bucket.stand_ins import StandIn, fetch_if_stand_in, is_at
from composable_logs.core import disk
from composable_logs.core.mark import FETCHED
from composable_logs.journal.history import DIR_NAME
from composable_logs.run.ranks import rank_dir

#: By their writers. The job's comes first.
Heads: TypeAlias = Mapping[str, Head]
#: The folder of a run's media, in the bucket and in its journal.
MEDIA = "media"
_PLACED_FILE = "placed.json"


def other_heads(bucket: Bucket, keys: Iterable[str]) -> dict[str, Head]:
    """The heads of further ranks and of scripts among some keys, by their writers."""
    writers = sorted(writer for writer in map(writer_of, keys) if writer not in (None, JOB))
    found = each(lambda writer: bucket.find(head_key(writer)), writers)
    return {
        writer: Head.parse(stored.data, bucket.address / head_key(writer))
        for writer, stored in zip(writers, found, strict=True)
        if stored
    }


def is_segment(path: str) -> bool:
    return path.endswith(".segment")


def fetch_files(
    bucket: Bucket, run_dir: Path, writer: str, head: Head, *, keeps_own: bool = False
) -> None:
    """Fetch the files that a head names. Segments come first, as other files refer to their rows.

    With `keeps_own`, a file that is here already is taken to be newer, unless it is a segment.
    """
    disk.make_dir(rank_dir(run_dir, rank_of(writer) or 0))
    for name in sorted(head.files, key=lambda name: (not is_segment(name), name)):
        path, parts = run_dir / name, head.files[name]
        if is_segment(name):
            pieces.fetch_rest(bucket, path, parts)
        elif not (keeps_own and path.exists()):
            pieces.fetch_exactly(bucket, path, parts)


def media_in_bucket(bucket: Bucket) -> set[str]:
    return set(filter(is_plain_name, (k.removeprefix(f"{MEDIA}/") for k in bucket.keys(MEDIA))))


def media_on_disk(run_dir: Path) -> set[str]:
    folder = run_dir / DIR_NAME / MEDIA
    return {name for name in os.listdir(folder) if name[0] != "."} if folder.is_dir() else set()


def fetch_media(bucket: Bucket, run_dir: Path) -> None:
    """Fetch the files that are not here. Each one's name is its hash, which readers check."""

    def fetch(name: str) -> None:
        write(run_dir / DIR_NAME / MEDIA / name, bucket.read(f"{MEDIA}/{name}"))

    each(fetch, sorted(media_in_bucket(bucket) - media_on_disk(run_dir)))


def fetch_the_unnumbered(head: Head, run_dir: Path) -> None:
    """Fetch the checkpoints with a name such as `last.ckpt`, which a program may load by name."""
    for mark_id, saved in head.checkpoints.items():
        if not saved.is_displaced and not any(map(str.isdigit, saved.name)):
            fetch_if_stand_in(saved.mark(mark_id).file(run_dir), run_dir)


def placed_in(run_dir: Path) -> list[str]:
    """Where the checkpoints were last laid out, from the run's directory."""
    with suppress(FileNotFoundError):
        return list(json.loads((run_dir / BOOKKEEPING / _PLACED_FILE).read_bytes()))
    return []


class Placement:
    """The laying out of checkpoints: each that is not where its mark finds it gets a stand-in.

    One from outside the run goes back there only if that is a free place under the launch's
    directory, so a bucket's contents choose no other place to write to. A reader's copy has no
    such directory.
    """

    def __init__(
        self, address: Address, run_dir: Path, launch_dir: Path | None, *, replaces: bool
    ) -> None:
        """With `replaces`, other files in the places that are inside the run are out of date."""
        self._address, self._dir, self._launch_dir = address, run_dir, launch_dir
        self._replaces = replaces
        self._taken: set[Path] = set()

    def carry_out(self, heads: Heads) -> None:
        for head in heads.values():
            for mark_id, saved in reversed(head.checkpoints.items()):
                own = self._dir / FETCHED / mark_id / saved.name
                path = self._usual_place(saved, own) or own
                self._taken.add(path)
                if own not in self._taken:
                    remove(own.parent)
                if not is_at(path, saved):
                    StandIn(self._address, saved).put(path)
        self._remove_the_pruned()

    def _usual_place(self, saved: Saved, own: Path) -> Path | None:
        """The path that its mark names; None if it must go to `own`, in the folder `fetched`."""
        if saved.path_in_run:
            places = [self._dir / saved.path_in_run]
        elif self._launch_dir:
            # As in `Mark.file`, what is at the path as it was given counts first.
            given = Path(os.path.abspath(saved.path))
            places = [given] if given.exists() else [Path(saved.place), given]
        else:
            return None
        if found := next((path for path in places if is_at(path, saved)), None):
            return found
        is_fetched = own.exists() and not StandIn.at(own)
        if saved.is_displaced or is_fetched or (path := places[-1]) in self._taken:
            return None
        stand_in = StandIn.at(path)
        is_free = not path.exists() or bool(stand_in and stand_in.run == self._address)
        if saved.path_in_run:
            return path if is_free or self._replaces else None
        assert self._launch_dir is not None
        return (
            path if is_free and path.resolve().is_relative_to(self._launch_dir.resolve()) else None
        )

    def _remove_the_pruned(self) -> None:
        """Remove the stand-ins of pruned checkpoints; in a reader's copy, the real files too."""
        before = placed_in(self._dir)
        now = sorted(os.path.relpath(path, self._dir) for path in self._taken)
        for path in (Path(os.path.normpath(self._dir / name)) for name in {*before} - {*now}):
            is_a_copys = self._launch_dir is None and path.is_relative_to(self._dir)
            if is_a_copys or ((stand_in := StandIn.at(path)) and stand_in.run == self._address):
                remove(path)
        if now != before:
            write(self._dir / BOOKKEEPING / _PLACED_FILE, json.dumps(now).encode())

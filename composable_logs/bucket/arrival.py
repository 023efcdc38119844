"""Making a job's directory hold the run as the bucket has it, and what it has beyond that."""

import json
import os
from pathlib import Path
from typing import Any

from composable_logs.bucket import layout, pieces, unsent
from composable_logs.bucket.address import note_address
from composable_logs.bucket.client import Bucket, despite_merges
from composable_logs.bucket.files import remove, set_aside, write
from composable_logs.bucket.head import JOB, Head, rank_of
from composable_logs.bucket.outboxes import outbox_files
from composable_logs.bucket.tags import exchange_tags
from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.options import BUCKET_URL
from composable_logs.journal import entries
from composable_logs.journal.history import DIR_NAME
from composable_logs.run import lock
from composable_logs.run.manifest import FILE_NAME, Manifest
from composable_logs.run.tags import FILE_NAME as TAGS_FILE

#: The further ranks on one machine take turns by this lock. They never hold the run's own.
LOCK_FILE = ".arrival-lock"


def arrive(bucket: Bucket, run_dir: Path, head: Head, launch_dir: Path, *, records: bool) -> None:
    """Give `run_dir` what it lacks of the run whose job has this `head`.

    Without `records`, only `run.json` and the stand-ins are laid out.
    """
    if not head.run:
        raise LoggingError(f"{bucket.address} is not a run any more")

    def try_once() -> None:
        heads = {JOB: head} | layout.other_heads(bucket, bucket.list().tags)
        _set_aside_what_is_not_the_runs(bucket, run_dir, heads)
        note_address(run_dir, bucket.address)
        went_on, local = _went_on_elsewhere(run_dir, head), local_run(run_dir)
        if went_on or not local:
            unsent.forget(run_dir, JOB)
            remove(run_dir / TAGS_FILE)
        layout.Placement(bucket.address, run_dir, launch_dir, replaces=went_on).carry_out(heads)
        if records:
            _fetch_records(bucket, run_dir, heads)
        run = _with_later_attempts(local, head.run) if unsent.has_unsent(run_dir, JOB) else head.run
        if run["dir"] == str(bucket.address) or not BUCKET_URL.match(run["dir"]):
            run = run | {"dir": str(run_dir)}  # else it was copied, and becomes a run of its own
        write(run_dir / FILE_NAME, json.dumps(run, indent=2).encode())

    despite_merges(try_once)


def has_diverged(run_dir: Path, writer: str, head: Head) -> bool:
    """Whether this directory and the bucket each have entries that the other lacks."""
    if (rank := rank_of(writer)) is None or not _went_on_elsewhere(run_dir, head):
        return False
    sent = {run_dir / name: pieces.size_of(parts) for name, parts in head.files.items()}
    segments = (run_dir / DIR_NAME).glob(f"rank{rank}-*.segment")
    return any(entries.scan(path, sent.get(path, 0)) for path in segments)


def local_run(run_dir: Path) -> dict[str, Any]:
    """The fields of the directory's `run.json`; empty if there is none that can be read."""
    try:
        return vars(Manifest.read(run_dir))
    except LoggingError:
        return {}


def _went_on_elsewhere(run_dir: Path, head: Head) -> bool:
    """Whether another directory has added to the run: each writer begins a new segment."""
    return any(not (run_dir / name).exists() for name in filter(layout.is_segment, head.files))


def _with_later_attempts(local: dict[str, Any], run: dict[str, Any]) -> dict[str, Any]:
    """The `local` fields of `run.json`, with the attempts that only the bucket's `run` lists.

    This is for a directory that is ahead of the bucket, so those attempts have sent no record.
    """
    own = {one.get("holder"): one for one in local["attempts"]}
    if all(one.get("holder") in own for one in run["attempts"]):
        return local
    attempts = [own.get(one.get("holder")) or one | {"idle": True} for one in run["attempts"]]
    for one in (one for one in attempts[:-1] if one["status"] == "running"):
        one["status"] = "interrupted"
    return local | {"attempts": attempts}


def _set_aside_what_is_not_the_runs(bucket: Bucket, run_dir: Path, heads: layout.Heads) -> None:
    """Empty a directory that holds another run, or records that conflict with the bucket's.

    The backends' files go too, as a resume would import the same records from them.
    """
    local, run = local_run(run_dir), heads[JOB].run
    first = [one.get("holder") for one in (*local.get("attempts", ())[:1], run["attempts"][0])]
    if first[0] != first[-1]:
        why = f"another run, which has been deleted from {bucket.address} since"
    elif any(has_diverged(run_dir, writer, head) for writer, head in heads.items()):
        why = f"records that never reached {bucket.address}, where the run has gone on without them"
    else:
        return
    names = (n for n in os.listdir(run_dir) if not n.startswith((lock.FILE_NAME, LOCK_FILE)))
    # The journal goes last, so that the next launch comes here again if this one is killed.
    last = sorted(names, key=lambda name: (name == FILE_NAME, name == DIR_NAME))
    aside = set_aside(run_dir, (run_dir / name for name in last))
    warn(f"{run_dir} had {why}. Its files are now in {aside}, which can be read or deleted")


def _fetch_records(bucket: Bucket, run_dir: Path, heads: layout.Heads) -> None:
    if any(head.media for head in heads.values()):
        layout.fetch_media(bucket, run_dir)
    for writer, head in heads.items():
        is_ahead = unsent.has_unsent(run_dir, writer)
        if not is_ahead and (rank := rank_of(writer)) is not None:
            for name in set(outbox_files(run_dir, heads[JOB].run, rank)) - head.files.keys():
                remove(run_dir / name)
        layout.fetch_files(bucket, run_dir, writer, head, keeps_own=is_ahead)
    exchange_tags(bucket, run_dir, warn)

"""A run's `tags.json` in a bucket, which a job and any number of commands may change."""

import json
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

from composable_logs.bucket.address import address_of
from composable_logs.bucket.client import Bucket, BucketError, Conflict
from composable_logs.core.errors import LoggingError
from composable_logs.run.tags import FILE_NAME, Tags, editing


def edit_tags(run_dir: Path, change: Callable[[Tags], object]) -> Tags:
    """Change a run's tags, on a disk or in a bucket. Returns them as they were before."""
    if address := address_of(run_dir):
        before, after = _edit(Bucket(address), change)
        _store(run_dir, after)
        return before
    with editing(run_dir) as tags:
        before = deepcopy(tags)
        change(tags)
    return before


def exchange_tags(bucket: Bucket, run_dir: Path, on_damage: Callable[[str], None]) -> None:
    """The bucket gets those from a job's config, and its directory those that people have set."""
    try:
        own = Tags.read(run_dir)
        configured = own.configured_tags, own.configured_note
        _, merged = _edit(bucket, lambda tags: tags.take_from_config(*configured))
        _store(run_dir, merged, own)
    except BucketError:
        raise
    except LoggingError as error:  # it must not hold up the records
        on_damage(str(error))


def _edit(bucket: Bucket, change: Callable[[Tags], object]) -> tuple[Tags, Tags]:
    """Returns the tags before and after. If another writer comes between, it begins again."""
    while True:
        stored = bucket.find(FILE_NAME)
        before = Tags.parse(stored.data, bucket.address / FILE_NAME) if stored else Tags()
        change(after := deepcopy(before))
        with suppress(Conflict):
            if after != before:
                data = json.dumps(vars(after), indent=2).encode()
                bucket.swap(FILE_NAME, data, stored.version if stored else None)
            return before, after


def _store(run_dir: Path, tags: Tags, replaced: Tags | None = None) -> None:
    """Write the local file, unless it no longer holds `replaced`: the next exchange sends that."""
    if Tags.read(run_dir) != tags:
        with editing(run_dir) as own:
            if replaced in (None, own):
                vars(own).update(vars(tags))

"""A run from a bucket as a local run, with its checkpoints, that needs the bucket no more."""

import json
import shutil
from pathlib import Path

from composable_logs.bucket.address import BOOKKEEPING
from composable_logs.bucket.copies import LOCK_FILE, Copy, Depth
from composable_logs.bucket.files import draft_name, remove
from composable_logs.bucket.layout import placed_in
from composable_logs.bucket.stand_ins import StandIn
from composable_logs.core import disk
from composable_logs.core.errors import LoggingError
from composable_logs.run import lock
from composable_logs.run.manifest import FILE_NAME


def download(copy: Copy, target: Path) -> int:
    """The directory appears whole or not at all. Returns the number of its checkpoints."""
    if target.exists():
        raise LoggingError(f"{target} exists already, and is left as it is")
    copy.deepen(Depth.MEDIA)
    disk.make_dir(target.parent)
    # Below a hidden folder, where no search for runs finds it, also if this process is killed.
    draft = target.with_name(draft_name()) / target.name
    left_out = shutil.ignore_patterns(BOOKKEEPING, f"{LOCK_FILE}*", f"{lock.FILE_NAME}*")
    try:
        with lock.locked(copy.dir / LOCK_FILE):
            shutil.copytree(copy.dir, draft, ignore=left_out)
            checkpoints = [draft / name for name in placed_in(copy.dir)]
        for path in checkpoints:
            if stand_in := StandIn.at(path):
                stand_in.fetch(path)
        # With its original's address, it becomes a run of its own if it is resumed.
        run = json.loads((draft / FILE_NAME).read_bytes()) | {"dir": str(copy.address)}
        disk.write_json(draft / FILE_NAME, run)
        draft.rename(target)
    finally:
        remove(draft.parent)
    return len(checkpoints)

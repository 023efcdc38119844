"""The notes of how far a tracking service has got. They hold only while no sender is at work.

So they are in the bucket from the end of one attempt to the start of the next. Without them, the
service gets a new remote run.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from composable_logs.run.ranks import rank_dir

_SERVICES = ("mlflow", "wandb")
#: An outbox's order, progress and names. Its marks are left out, as a resume rebuilds them.
_NOTE = re.compile(r"[a-z-]+\.json|\.(mlflow|wandb)-(?!marks)[a-z-]+")


def outbox_folders(run: Mapping[str, Any], rank: int) -> list[str]:
    """A rank's outboxes, as paths from the run's directory. `run` has the fields of `run.json`."""
    children = run.get("children", {}).values()
    inside = (c for c in children if c["kind"] in _SERVICES and c["home"] == ".")
    return [(rank_dir(Path(), rank) / child["dir"]).as_posix() for child in inside]


def outbox_files(run_dir: Path, run: Mapping[str, Any], rank: int) -> list[str]:
    return [
        f"{folder}/{path.name}"
        for folder in outbox_folders(run, rank)
        for path in sorted((run_dir / folder).glob("*"))
        if _NOTE.fullmatch(path.name)
    ]

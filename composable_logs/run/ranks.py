"""Where each rank of a run writes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def rank_dir(directory: Path, rank: int) -> Path:
    """Where a rank's children write, given where rank 0's do."""
    return directory / f"rank{rank}" if rank else directory


def child_dir(run_dir: Path, place: Mapping[str, Any], rank: int = 0) -> Path:
    """Where a child writes, given its entry in `run.json`."""
    # The way from the run still holds if the two were moved together.
    near = Path(os.path.normpath(run_dir / place.get("near", place["home"])))
    return rank_dir(near if near.is_dir() else run_dir / str(place["home"]), rank) / str(
        place["dir"]
    )


def ranks_in(directory: Path) -> list[int]:
    """The ranks other than 0 that have written into a run."""
    names = (path.name.removeprefix("rank") for path in directory.glob("rank*") if path.is_dir())
    return sorted(int(name) for name in names if name.isdecimal())

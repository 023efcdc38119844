"""The columns of TensorBoard's HParams tab, which cannot sort one that holds two kinds of value."""

import os
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from composable_logs.formats import events, summaries
from composable_logs.formats.protobuf import fields
from composable_logs.run.params import flat_params

_NEIGHBOURS = 100
_SUMMARY = 5


def columns(params: Mapping[str, Any], taken: set[tuple[str, str]]) -> dict[str, Any]:
    """Flat params by column. `taken` has the name and the kind of other runs' columns."""
    found = {}
    for name, value in flat_params(params).items():
        kind = summaries.hparam_kind(value)
        apart = f"{name} ({kind})"
        clashes = any((name, other) in taken for other in summaries.HPARAM_KINDS if other != kind)
        found[apart if clashes or (apart, kind) in taken else name] = value
    return found


def columns_of_neighbours(run_dir: Path, inside: Path) -> set[tuple[str, str]]:
    """Those of the newest runs beside a run. `inside` leads from a run to its event files."""
    changed: dict[Path, float] = {}
    with suppress(OSError), os.scandir(run_dir.parent) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.name != run_dir.name and entry.is_dir():
                    changed[Path(entry.path)] = entry.stat().st_mtime
    found: set[tuple[str, str]] = set()
    for other in sorted(changed, key=changed.__getitem__)[-_NEIGHBOURS:]:
        # Another run's files may be anything, and are no reason to hold up this one.
        with suppress(OSError, ValueError, LookupError, TypeError, struct.error):
            found.update(_columns_in(other / inside))
    return found


def _columns_in(directory: Path) -> Iterable[tuple[str, str]]:
    """They are in the second frame of the first file."""
    with min(directory.glob(events.PATTERN)).open("rb") as file:
        _, frame = islice(events.whole_frames(file), 2)
    return summaries.hparam_columns(dict(fields(frame[12:-4]))[_SUMMARY])

"""A directory of another tool's event files."""

import math
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from composable_logs.core.errors import few, warn
from composable_logs.core.record import Record, series_name
from composable_logs.core.series import Series, to_series
from composable_logs.external.run import Wanted
from composable_logs.formats import events, summaries
from composable_logs.readers.tensorboard import TensorboardReader

#: Hyperparameters are written at the start of a run or at its end.
_SEARCHED_BYTES = 1 << 20
_NUMBER = re.compile(r"\d+")


class _Restartable(TensorboardReader):
    """A reader that notes the steps at which a writer restarted, as `purge_step` has it do."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.restarts: list[int] = []
        #: How many of the files have been begun.
        self.opened = 0

    def files(self) -> list[str]:
        """In the order of their making: of two from one second, `.9` comes before `.10`."""
        return sorted(super().files(), key=lambda name: _NUMBER.sub(lambda n: n[0].zfill(20), name))

    def frames(self, name: str) -> Iterator[bytes]:
        self.opened += 1
        for frame in super().frames(name):
            if (step := events.restart_step(frame)) is not None:
                self.restarts.append(step)
            yield frame


def read_events(directory: Path, wanted: Wanted) -> list[Series]:
    """As in TensorBoard, a restart drops the points that came before it, from its step on."""
    reader = _Restartable(directory)
    found: list[tuple[int, Record]] = []
    files: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for record in reader.read():
        for name in record.names:
            files[record.scope, name].setdefault(reader.opened, record.step)
        kept = {name: v for name, v in record.items() if wanted(series_name(record.scope, name))}
        if kept:
            found.append((len(reader.restarts), record.with_items(kept)))
    limits = [min(reader.restarts[i:], default=math.inf) for i in range(len(reader.restarts) + 1)]
    series = to_series(record for restarts, record in found if record.step < limits[restarts])
    _warn_of_leftovers(directory, series, files)
    return series


def _warn_of_leftovers(
    directory: Path, series: list[Series], files: dict[tuple[str, str], dict[int, int]]
) -> None:
    """A second training in one directory inherits the metrics that only the first one logged.

    `files` has each metric's first step in each file, by the file's number.
    """
    again = [
        number
        for starts in files.values()
        for number, step in starts.items()
        if number > min(starts) and step <= starts[min(starts)]
    ]
    old = [
        series_name(one.scope, one.name)
        for one in series
        if again and len(one.steps) > 1 and max(files[one.scope, one.name]) < max(again)
    ]
    if old:
        warn(
            f"a later event file in {directory} starts again from the first step, and has no "
            f"{few(old)}. If it is a second training, these are left over from the first"
        )


def logged_hparams(directory: Path) -> dict[str, Any]:
    """What the HParams tab shows, which is the first that were written."""
    for name in TensorboardReader(directory).files():
        with (directory / name).open("rb") as file:
            data = file.read(_SEARCHED_BYTES)
            file.seek(max(len(data), os.fstat(file.fileno()).st_size - _SEARCHED_BYTES))
            data += file.read()
        with suppress(KeyError, IndexError, ValueError, struct.error):  # they are cut off
            if found := summaries.find_hparams(data):
                return found
    return {}

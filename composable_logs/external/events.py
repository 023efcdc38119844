"""A directory of another tool's event files."""

import math
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from composable_logs.core.record import Record, series_name
from composable_logs.core.series import Series, to_series
from composable_logs.external.run import Wanted
from composable_logs.formats import events, summaries
from composable_logs.readers.tensorboard import TensorboardReader

#: Hyperparameters are written at the start of a run or at its end.
_SEARCHED_BYTES = 1 << 20
_NUMBER = re.compile(r"\d+")


class _Restartable(TensorboardReader):
    """Notes the restarts in the files. A writer with a `purge_step` begins with one."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.restarts: list[int] = []

    def files(self) -> list[str]:
        """In the order of their making: of two from one second, `.9` comes before `.10`."""
        return sorted(super().files(), key=lambda name: _NUMBER.sub(lambda n: n[0].zfill(20), name))

    def frames(self, name: str) -> Iterator[bytes]:
        for frame in super().frames(name):
            if (step := events.restart_step(frame)) is not None:
                self.restarts.append(step)
            yield frame


def read_events(directory: Path, wanted: Wanted) -> list[Series]:
    """As in TensorBoard, a restart drops the points that came before it, from its step on."""
    reader = _Restartable(directory)
    found: list[tuple[int, Record]] = []
    for record in reader.read():
        kept = {name: v for name, v in record.items() if wanted(series_name(record.scope, name))}
        if kept:
            found.append((len(reader.restarts), record.with_items(kept)))
    limits = [min(reader.restarts[i:], default=math.inf) for i in range(len(reader.restarts) + 1)]
    return to_series(record for restarts, record in found if record.step < limits[restarts])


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

"""How a run is getting on, from the end of its journal."""

import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from composable_logs.analysis.entry import Entry
from composable_logs.core.record import NUMBERS, series_name
from composable_logs.journal import blocks
from composable_logs.journal.blocks import Table
from composable_logs.journal.entries import Kind
from composable_logs.journal.history import report
from composable_logs.readers.stored import journal_of

#: The rate is that of the last so many blocks, of which a job writes about one a second or more.
_BLOCKS = 20


class Pulse(NamedTuple):
    """The first number of a run's latest record, and its steps a second if that can be told."""

    name: str
    value: float
    rate: float | None


def pulse_of(entry: Entry) -> Pulse | None:
    """None for another tool's run, and for one that has logged no number yet."""
    if (run := entry.manifest) is None or run.format_version < 2:
        return None
    live = journal_of(entry.path, run, 0).entries
    latest = [one for one in live if one.head.kind in (Kind.BLOCK, Kind.LATE_BLOCK)][-_BLOCKS:]
    tables = [
        (one.head.attempt, table) for one in latest for table in blocks.tables_in(one, report)
    ]
    own = [table for attempt, table in tables if attempt == len(run.attempts)]
    for table in sorted((table for _, table in tables), key=lambda table: -_times(table)[-1]):
        record = table.records(None, report)[-1]
        for name, value in record.items():
            if type(value) in NUMBERS:
                rate = _rate(own, entry.axis or record.axis)
                return Pulse(series_name(record.scope, name), value, rate)  # type: ignore[arg-type]
    return None


def _times(table: Table) -> NDArray[np.float64]:
    return np.asarray(table.cells[1].view(np.float64))


def _rate(tables: list[Table], axis: str) -> float | None:
    """A silence beyond the usual time between records counts, so a stuck job's rate sinks."""
    on_axis = [table for table in tables if table.shape.axis == axis]
    if not on_axis:
        return None
    scope = max(on_axis, key=lambda table: table.cells[0].max()).shape.scope
    own = [table for table in on_axis if table.shape.scope == scope]
    steps = np.concatenate([table.cells[0] for table in own])
    times = np.sort(np.concatenate([_times(table) for table in own]))
    if steps.max() == steps.min():
        return None
    usual = float(np.diff(times).max()) + 5  # a record may wait that long to be written
    seconds = max(times[-1], time.time() - usual) - times[0]
    return float((steps.max() - steps.min()) / seconds) if seconds > 0 else None

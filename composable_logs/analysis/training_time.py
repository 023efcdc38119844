"""The time that a run had spent training at each of its points.

Training goes on in stretches: each attempt is one, and so is what follows a rewind within an
attempt. A stretch takes up the clock where the last thing that still counts had left it.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from composable_logs.analysis.entry import Entry
from composable_logs.analysis.estimates import Floats
from composable_logs.analysis.scoring import means_by_step
from composable_logs.core.errors import LoggingError
from composable_logs.core.mark import Mark
from composable_logs.core.record import series_name
from composable_logs.core.series import Series
from composable_logs.external.run import ExternalRun
from composable_logs.external.starts import starts_of
from composable_logs.journal import blocks
from composable_logs.journal.appended import appended_in
from composable_logs.journal.entries import Kind
from composable_logs.journal.history import History, report
from composable_logs.readers.stored import StoredRun
from composable_logs.run.manifest import Manifest

_SB3_SECONDS = "time/time_elapsed"


def seconds_trained(entry: Entry, series: Series) -> Floats:
    """For each point. It is NaN where that cannot be told."""
    if isinstance(run := entry.origin, ExternalRun):
        return _of_another_tool(run, series)
    stored = StoredRun(entry.path, run)
    marks, history, times = stored.marks(), stored.history, series.wall_times
    is_appended = np.isin(times, [r.wall_time for r in appended_in(history)] if history else [])
    saved = [mark.wall_time for mark in marks if mark.wall_time]
    starts = [*_attempt_starts(run), *(_rewinds(history) if history else ())]
    clock = _Clock(starts, np.concatenate([times[~is_appended], saved]))
    seconds = clock.at(times)
    if is_appended.any():
        seconds[is_appended] = _at_checkpoints(series, marks, clock)[is_appended]
    return seconds


class _Clock:
    """A run's training clock, which turns wall times into seconds of training."""

    def __init__(self, starts: Sequence[float], moments: Floats) -> None:
        """`moments` are the wall times of what still counts."""
        moments = np.sort(moments[np.isfinite(moments)])
        self._starts = np.unique([*starts, min([*starts, *moments[:1]], default=0.0)])
        self._bases = np.zeros(len(self._starts))
        for number, count in enumerate(np.searchsorted(moments, self._starts)):
            self._bases[number] = self.at(moments[count - 1 : count])[0] if count else 0.0

    def at(self, times: Floats) -> Floats:
        stretch = np.searchsorted(self._starts, times, side="right") - 1
        return np.asarray(self._bases[stretch] + times - self._starts[stretch])


def _attempt_starts(run: Manifest) -> list[float]:
    """When each attempt began. A fork's list starts with its parent's, if that can be found."""
    starts = [float(attempt["started"]) for attempt in run.attempts]
    try:
        parent = Manifest.read(Path(run.parent["path"])) if run.parent else None
    except LoggingError:
        return starts
    if parent and run.parent and parent.id == run.parent["id"] and parent.created < run.created:
        return [*(start for start in _attempt_starts(parent) if start < starts[0]), *starts]
    return starts


def _rewinds(history: History) -> Iterator[float]:
    """For each rewind that abandoned records, the wall time of the last of them."""
    last_block = None
    for before, entry in pairwise(history.written):
        last_block = before if before.head.kind == Kind.BLOCK else last_block
        if entry.head.kind == Kind.REWIND and last_block and last_block.number > entry.head.kept:
            tables = blocks.tables_in(last_block, report)
            yield from sorted(float(table.cells[1].view("<f8").max()) for table in tables)[-1:]


def _at_checkpoints(series: Series, marks: Sequence[Mark], clock: _Clock) -> Floats:
    """A script's later evaluation belongs at the time at which its checkpoint was saved."""
    steps = [m.env_step if (c := m.counter(series.axis)) is None else c for m in marks]
    if len(set(steps)) < len(steps) / 2 or not marks:
        return np.full(len(series.steps), np.nan)
    saved = means_by_step(np.array(steps), clock.at(np.array([m.wall_time for m in marks])))
    return np.asarray(np.interp(series.steps, *saved, left=np.nan, right=np.nan))


def _of_another_tool(run: ExternalRun, series: Series) -> Floats:
    """A CSV file may have no wall times. Then the event files have, or a column has the seconds."""
    name, timed = series_name(series.scope, series.name), [series]
    if np.isnan(series.wall_times).all() and "tensorboard" in run.sources:
        timed = run.series(name.__eq__, "tensorboard") or timed
    if not np.isnan(times := timed[0].wall_times).all():
        seconds = _Clock(starts_of(run), times).at(times)
    elif timed := run.series(_SB3_SECONDS.__eq__):
        seconds = timed[0].values
    else:
        return series.wall_times
    if timed[0] is series:
        return seconds
    return np.asarray(np.interp(series.steps, *means_by_step(timed[0].steps, seconds)))

"""Curves of several runs, brought onto one grid of steps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from composable_logs.analysis.estimates import Estimate, Floats, Statistic, estimate
from composable_logs.analysis.groups import Group
from composable_logs.analysis.index import Entry
from composable_logs.analysis.reading import few
from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.series import Series

MOST_POINTS = 1000


@dataclass
class Curve:
    params: dict[str, Any]
    n: int
    axis: str
    steps: NDArray[np.int64]
    estimate: Estimate


def curves_of(
    groups: Sequence[Group], found: Iterable[tuple[int, Entry, Series]], statistic: Statistic
) -> list[Curve]:
    """A curve for each group that has one. Only one group's points are in memory at a time."""
    curves, axes = [], set()
    for number, members in groupby(found, key=lambda member: member[0]):
        runs = {entry.name: series for _, entry, series in members}
        axes |= {series.axis for series in runs.values()}
        if len(axes) > 1:
            raise LoggingError(f"the runs log this metric on different axes: {few(sorted(axes))}")
        steps, table = aligned(list(runs.values()))
        if len(steps):
            result = estimate(table, statistic)
            curves.append(Curve(groups[number].params, len(runs), min(axes), steps, result))
        else:
            warn(f"{few(list(runs))} have no range of steps in common, so they have no curve")
    if not curves:
        raise LoggingError("there is no curve to draw")
    return curves


def aligned(runs: Sequence[Series]) -> tuple[NDArray[np.int64], Floats]:
    """Steps in the range that every run covers, and a row of values for each run.

    Between two of a run's own steps its value lies on the straight line. Several values at one
    step count as their mean.
    """
    first, last = max(run.steps.min() for run in runs), min(run.steps.max() for run in runs)
    grid = np.unique(np.concatenate([run.steps for run in runs]))
    grid = grid[(first <= grid) & (grid <= last)]
    if len(grid) > MOST_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, MOST_POINTS).round().astype(int)]
    rows = []
    for run in runs:
        steps, places, counts = np.unique(run.steps, return_inverse=True, return_counts=True)
        means = np.bincount(places, run.values) / counts
        rows.append(np.interp(grid - first, steps - first, means))
    return grid, np.array(rows)

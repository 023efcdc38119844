"""Curves of several runs, brought onto one grid."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from composable_logs.analysis.comparison import Comparison, axis_of, unequal_lengths
from composable_logs.analysis.entry import Entry
from composable_logs.analysis.estimates import Estimate, Floats, Statistic, estimate
from composable_logs.analysis.scoring import means_by_step
from composable_logs.analysis.thinning import Line, Reach, shared_places, telling_places
from composable_logs.analysis.training_time import seconds_trained
from composable_logs.core.errors import LoggingError, few, warn
from composable_logs.core.series import Series

MOST_POINTS = 1000
#: The axis of a curve over the time spent training.
SECONDS = "seconds"
Band: TypeAlias = Literal["ci", "std", "sem", "minmax", "iqr", "none"]


@dataclass(frozen=True)
class Shaping:
    """How a group's runs become a curve."""

    statistic: Statistic = "mean"
    band: Band = "ci"
    #: Below 1, the weight of the past in a moving average. From 1, the points in a window.
    smooth: float = 0
    bins: int | None = None
    by_time: bool = False
    #: The steps, or seconds, that are looked at.
    window: tuple[float, float] = (-math.inf, math.inf)
    #: A long curve keeps its extremes in up to so many stretches. With None, its steps are even.
    stretches: int | None = None


@dataclass
class Curve:
    """A group's centre and band at each step, and a row of values for each of its runs."""

    params: dict[str, Any]
    axis: str
    steps: NDArray[Any]
    estimate: Estimate
    runs: Floats


class _Points(NamedTuple):
    """One run's values, in any order, at their steps or seconds."""

    places: NDArray[Any]
    values: Floats


def curves_of(comparison: Comparison, metric: str, shaping: Shaping) -> list[Curve]:
    """A curve for each group that has one. Only one group's points are in memory at a time."""
    curves, axes = curves_and_axes(comparison, metric, shaping)
    axis = common_axis(axes)
    if not curves:
        raise LoggingError("there is no curve to draw")
    for curve in curves:
        curve.axis = axis
    return curves


def curves_and_axes(
    comparison: Comparison, metric: str, shaping: Shaping
) -> tuple[list[Curve], set[str]]:
    """The curves, which do not know their axis yet, and the axes that the runs are known to use."""
    curves, axes = [], set()
    spreads: list[str] = []
    for number, members in groupby(_points(comparison, metric, shaping), key=itemgetter(0)):
        runs, ends = {}, dict[str, int]()
        for _, entry, series, points in members:
            runs[entry.name] = points
            axes.add(SECONDS if shaping.by_time else axis_of(entry, series))
            ends |= {entry.name: int(series.steps.max())} if entry.status == "finished" else {}
        spreads += filter(None, [unequal_lengths(ends)])
        steps, table = _aligned(list(runs.values()), shaping)
        if len(steps):
            params = comparison.groups[number].params
            curves.append(Curve(params, "", steps, _with_band(table, shaping), table))
        else:
            what = "time" if shaping.by_time else "steps"
            warn(f"{few(list(runs))} have no range of {what} in common, so they have no curve")
    if spreads and curves:
        warn(f"{spreads[0]}. Their curve ends with the shortest")
    return curves, set(filter(None, axes))


def common_axis(axes: Iterable[str]) -> str:
    if len(known := sorted(set(axes))) > 1:
        raise LoggingError(
            f"the runs log this metric on different axes: {few(known)}. If they count the same, "
            f"give --alias {known[0]}={known[1]}"
        )
    return known[0] if known else "step"


def _points(
    comparison: Comparison, metric: str, shaping: Shaping
) -> Iterator[tuple[int, Entry, Series, _Points]]:
    timeless, stepless, spoilt = [], [], []
    for number, entry, series in comparison.series(metric):
        if entry.manifest is None and not series.steps.any():
            stepless.append(entry.name)
            continue
        places = seconds_trained(entry, series) if shaping.by_time else series.steps
        if not (is_known := np.isfinite(places)).all():
            timeless.append(entry.name)
        if not np.isfinite(series.values).all():
            spoilt.append(entry.name)
        if is_known.all():
            yield number, entry, series, _Points(places, series.values)
        elif is_known.any():
            yield number, entry, series, _Points(places[is_known], series.values[is_known])
    if spoilt:
        warn(f"{metric} is at times NaN or infinite in {few(spoilt)}. There the curve has a gap")
    if stepless:
        what = f"only a final {metric}, or all of it at step 0"
        warn(f"{few(stepless)} have {what}, and so no curve")
    if timeless:
        warn(f"points of {metric} whose time is not known are left out, in {few(timeless)}")


def _aligned(runs: Sequence[_Points], shaping: Shaping) -> tuple[NDArray[Any], Floats]:
    """Steps in the range that every run covers, and a row of values for each run."""
    first, last = max(run.places.min() for run in runs), min(run.places.max() for run in runs)
    if shaping.bins and first < last:
        edges = np.linspace(first, last, shaping.bins + 1)
        grid = (edges[1:] + edges[:-1]) / 2
        return grid, np.array([_smoothed(_binned(run, edges), shaping.smooth) for run in runs])
    means = (means_by_step(*run) for run in runs)
    lines = [Line(places, _smoothed(values, shaping.smooth)) for places, values in means]
    reach = Reach(first, last, shaping.window)
    if shaping.stretches:
        grid = telling_places(lines, reach, shaping.stretches)
    elif len(grid := shared_places(lines, reach)) > MOST_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, MOST_POINTS).round().astype(int)]
    return grid, np.array([line.at(grid) for line in lines])


def _binned(run: _Points, edges: Floats) -> Floats:
    """The mean of the points in each bin. A bin with none has the run's value at its middle."""
    is_inside = (edges[0] <= run.places) & (run.places <= edges[-1])
    bins = np.searchsorted(edges[1:-1], run.places[is_inside], side="left")
    row: Floats = np.interp((edges[1:] + edges[:-1]) / 2, *means_by_step(*run))
    if len(bins):
        filled, means = means_by_step(bins, run.values[is_inside])
        row[filled] = means
    return row


def _smoothed(values: Floats, smooth: float) -> Floats:
    """It looks only back. A NaN stays a gap, and spares the points after it."""
    if smooth in (0, 1):
        return values
    import pandas as pd

    column = pd.Series(np.where(is_finite := np.isfinite(values), values, np.nan))
    if smooth < 1:
        means = column.ewm(alpha=1 - smooth, ignore_na=True).mean()
    else:
        means = column.rolling(int(smooth), min_periods=1).mean()
    return np.where(is_finite, means, values)


def _with_band(table: Floats, shaping: Shaping) -> Estimate:
    centre, std, low, high = estimate(table, shaping.statistic)
    with np.errstate(invalid="ignore"):
        if shaping.band in ("std", "sem"):
            reach = std / np.sqrt(len(table)) if shaping.band == "sem" else std
            low, high = centre - reach, centre + reach
        elif shaping.band == "minmax":
            low, high = table.min(axis=0), table.max(axis=0)
        elif shaping.band == "iqr":
            low, high = np.quantile(table, (0.25, 0.75), axis=0)
        elif shaping.band == "none":
            low = high = np.full(len(centre), np.nan)
    return Estimate(centre, std, low, high)

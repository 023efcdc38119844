"""Choosing the few steps at which a curve is to be drawn, so that no spike is lost."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from composable_logs.analysis.estimates import Floats

Places: TypeAlias = NDArray[Any]
#: The stretches of a curve in the viewer, at most, and with `plot --keep-spikes`.
MOST_STRETCHES = 512
#: Beyond so many values, the mean of runs with different steps is looked at in halves.
_MOST_CELLS = 2_000_000


class Line(NamedTuple):
    """One run's values, at steps or seconds that only rise."""

    places: Places
    values: Floats

    def at(self, grid: Places) -> Floats:
        """Between two of its own places, the value lies on the straight line."""
        if len(grid) == len(self.places) and np.array_equal(grid, self.places):
            return self.values
        start = self.places[0]  # so that a float can tell large steps apart
        return np.asarray(np.interp(grid - start, self.places - start, self.values))


class Reach(NamedTuple):
    """The range that every run covers, and the part of it that is looked at."""

    first: float
    last: float
    window: tuple[float, float] = (-math.inf, math.inf)


def shared_places(lines: Sequence[Line], reach: Reach) -> Places:
    """Every run's places in the window, and one more on each side for the lines to lead to."""
    return _within(_union(_distinct(lines)), reach)


def telling_places(lines: Sequence[Line], reach: Reach, stretches: int) -> Places:
    """Where the mean is least and greatest in each stretch, where it has a gap, and the last.

    A stretch's width is a power of two, so the choice stays as it was while the runs grow.
    """
    distinct = _distinct(lines)
    if len(distinct) > 1 and len(lines) * sum(map(len, distinct)) > _MOST_CELLS:
        halves = lines[: len(lines) // 2], lines[len(lines) // 2 :]
        distinct = [telling_places(half, reach, stretches) for half in halves]
    grid = _within(whole := _union(distinct), reach)
    if len(grid) <= 3 * stretches:
        return grid
    at = whole if len(grid) > len(whole) / 4 else grid  # a run's own places need no lookup
    with np.errstate(invalid="ignore", over="ignore"):
        total = sum((line.at(at) for line in lines[1:]), lines[0].at(at))
    total = total[np.searchsorted(at, grid[0]) :][: len(grid)]
    span = min(reach.last, reach.window[1]) - max(reach.first, reach.window[0])
    return grid[_extremes(grid, total, 2.0 ** math.ceil(math.log2(span / stretches)))]


def _extremes(grid: Places, values: Floats, width: float) -> NDArray[np.intp]:
    stretch = np.floor(grid * (1 / width))
    ends = np.append(np.flatnonzero(stretch[1:] != stretch[:-1]), len(grid) - 1)
    starts = np.append(0, ends[:-1] + 1)
    if not (is_finite := np.isfinite(values)).all():
        values = np.where(is_finite, values, np.nan)

    def first_in_each(is_one: NDArray[np.bool_]) -> NDArray[np.intp]:
        found = np.flatnonzero(is_one)
        return (
            found[np.searchsorted(found, starts).clip(max=len(found) - 1)] if len(found) else ends
        )

    def where(extreme: np.ufunc) -> NDArray[np.intp]:
        return first_in_each(values == extreme.reduceat(values, starts).repeat(ends + 1 - starts))

    chosen = np.zeros(len(grid), bool)
    for places in ([0], ends, where(np.fmin), where(np.fmax), first_in_each(~is_finite)):
        chosen[places] = True
    return np.flatnonzero(chosen)


def _distinct(lines: Sequence[Line]) -> list[Places]:
    """The first line's places, and those that differ from them. Seeds mostly have the same."""
    first = lines[0].places
    others = (line.places for line in lines if line.places is not first)
    return [first, *(places for places in others if not np.array_equal(places, first))]


def _union(places: Sequence[Places]) -> Places:
    if len(places) == 1:
        return places[0]
    merged = np.sort(np.concatenate(places), kind="stable")  # quick for parts that are in order
    return merged[np.append(True, merged[1:] != merged[:-1])] if len(merged) else merged


def _within(grid: Places, reach: Reach) -> Places:
    grid = grid[np.searchsorted(grid, reach.first) : np.searchsorted(grid, reach.last, "right")]
    low, high = reach.window
    return grid[max(np.searchsorted(grid, low) - 1, 0) : np.searchsorted(grid, high, "right") + 1]

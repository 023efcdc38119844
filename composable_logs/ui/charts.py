"""The lines of a chart: the curves that `plot` would draw, at as many points as a page needs."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from composable_logs.analysis.comparison import Comparison, unequal_lengths
from composable_logs.analysis.curves import Curve, Shaping, common_axis, curves_and_axes
from composable_logs.analysis.entry import Entry
from composable_logs.analysis.thinning import MOST_STRETCHES
from composable_logs.core.errors import LoggingError, collecting, warn
from composable_logs.core.shelf import Shelf
from composable_logs.ui.grouping import Grouper
from composable_logs.ui.questions import Answer, Chart
from composable_logs.ui.sweep import Sweep
from composable_logs.ui.traces import Role, Trace, TraceSender

_LEAST_STRETCHES = 16
#: The stretches of all of a chart's lines together. Each gives up to three points or so.
_BUDGET = 8192
#: A mean that begins later than this share of its end leaves much of its runs out.
_LATE_START = 0.1
_MOST_BYTES = 64 << 20


class _Drawn(NamedTuple):
    """One group's lines, the axes that its runs use, and the warnings on them."""

    traces: list[Trace]
    axes: set[str]
    notes: list[str]


class Charts:
    """The answers about curves. Each group's are cached, so a run's change redraws only its own."""

    def __init__(self, sweep: Sweep, grouper: Grouper, sender: TraceSender) -> None:
        self._sweep, self._grouper, self._sender = sweep, grouper, sender
        self._drawn = Shelf[_Drawn](_MOST_BYTES)

    def chart(self, question: Chart) -> Answer:
        """`noted` has each group's warnings, under the name of its first run."""
        comparison = self._grouper.comparison(question)[0]
        if comparison is None:
            return {"axis": "", "traces": [], "noted": []}
        shaping = _shaping(question, len(comparison.groups))
        groups = [
            (group.entries[0].name, self._group(comparison, number, question.metric, shaping))
            for number, group in enumerate(comparison.groups)
        ]
        axes = Counter(axis for _, drawn in groups for axis in sorted(drawn.axes))
        axis = common_axis(name for name, _ in axes.most_common(1))
        traces, noted = list[Trace](), []
        for name, drawn in groups:
            notes = drawn.notes
            if others := sorted(drawn.axes - {axis}):
                notes = [
                    f"{name} is left out, with its group, which logs this by {others[0]} and not "
                    f"{axis}. If they count the same, give --alias {others[0]}={axis}"
                ]
            else:
                traces += drawn.traces
            noted += [[name, notes]] if notes else []
            for note in notes:
                warn(note)
        return {"axis": axis, "traces": self._sender.send(traces, question.known), "noted": noted}

    def _group(self, comparison: Comparison, number: int, metric: str, shaping: Shaping) -> _Drawn:
        entries = comparison.groups[number].entries
        key = (metric, shaping, *((e.name, self._sweep.feeds.version(e)) for e in entries))
        if (drawn := self._drawn.get(key)) is None:
            with collecting() as notes:
                try:
                    drawn = _Drawn(*self._draw(comparison.only(number), metric, shaping), notes)
                except (LoggingError, OSError) as error:
                    warn(f"{entries[0].name} is left out, with its group: {error}")
                    drawn = _Drawn([], set(), notes)
            self._drawn.put(key, drawn, [trace.points for trace in drawn.traces])
        return drawn

    def _draw(
        self, group: Comparison, metric: str, shaping: Shaping
    ) -> tuple[list[Trace], set[str]]:
        entries = group.groups[0].entries
        if not (holders := [entry for entry in entries if self._sweep.has(entry, metric)]):
            return [], set()
        curves, axes = curves_and_axes(group, metric, shaping)
        traces = [_trace(entries, curve) for curve in curves]
        if len(holders) > 1:
            traces += self._beside_the_mean(holders, metric, shaping, curves)
        return traces, axes

    def _beside_the_mean(
        self, entries: list[Entry], metric: str, shaping: Shaping, curves: list[Curve]
    ) -> list[Trace]:
        """Thin lines for the parts of runs that lie before their mean's start or after its end."""
        known = curves[0].steps[np.isfinite(curves[0].estimate.centre)] if curves else np.empty(0)
        start, end = map(float, known[[0, -1]]) if len(known) else (-math.inf, -math.inf)
        (low, high), traces = shaping.window, []
        if start > max(low, _LATE_START * end):
            heads = self._singly(entries, metric, replace(shaping, window=(low, min(high, start))))
            traces += [_thin("head", curve) for curve in heads if curve.steps[0] < start]
        is_cut_short = shaping.by_time or not curves or end < curves[0].steps[-1]
        if end < high and (is_cut_short or self._end_apart(entries, metric)):
            tails = self._singly(entries, metric, replace(shaping, window=(max(low, end), high)))
            traces += [_thin("tail", curve) for curve in tails if curve.steps[-1] > end]
        return traces

    def _end_apart(self, entries: list[Entry], metric: str) -> bool:
        if any(entry.status != "finished" for entry in entries):
            return True
        found = ((entry.name, self._sweep.feeds.one(entry, metric)) for entry in entries)
        return bool(unequal_lengths({name: int(one.steps.max()) for name, one in found if one}))

    def _singly(self, entries: list[Entry], metric: str, shaping: Shaping) -> list[Curve]:
        stretches = max((shaping.stretches or 0) // len(entries), _LEAST_STRETCHES)
        runs = self._grouper.singly(entries)
        with collecting():  # the mean has given the same warnings
            return curves_and_axes(runs, metric, replace(shaping, stretches=stretches))[0]


def _thin(role: Role, curve: Curve) -> Trace:
    (name,) = curve.params.values()
    return Trace(role, name, 1, curve.steps, curve.estimate.centre)


def _shaping(question: Chart, lines: int) -> Shaping:
    """The number of stretches is a power of two, so that one more run seldom changes it."""
    stretches = 2 ** int(math.log2(max(_BUDGET / lines, _LEAST_STRETCHES)))
    return Shaping(
        statistic=question.statistic,
        band=question.band,
        smooth=question.smooth,
        by_time=question.x == "time",
        window=question.window,
        stretches=min(stretches, MOST_STRETCHES),
    )


def _trace(entries: list[Entry], curve: Curve) -> Trace:
    centre, _, low, high = curve.estimate
    band = (low, high) if len(curve.runs) > 1 else ()
    role: Role = "mean" if len(entries) > 1 else "run"
    return Trace(role, entries[0].name, len(curve.runs), curve.steps, centre, *band)

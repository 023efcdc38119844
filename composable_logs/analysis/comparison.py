"""Runs in groups, ready to be compared on a metric."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from composable_logs.analysis.entry import Entry, known_keys
from composable_logs.analysis.folding import folded
from composable_logs.analysis.groups import SEED, alone, grouped
from composable_logs.analysis.pooling import warn_of_pooled_tools, warn_of_repeats
from composable_logs.analysis.reading import MetricReader, not_ignored
from composable_logs.analysis.scoring import Scoring
from composable_logs.core.errors import ConfigError, LoggingError, few, warn
from composable_logs.core.series import Series

#: Runs of one group that end further apart than this share of the longest get a warning.
_LENGTH_SLACK = 0.1
_COUNTS_OF_OTHER_THINGS = ("epoch", "episode", "iteration")


class Score(NamedTuple):
    """One run's result."""

    entry: Entry
    value: float


class _Start(NamedTuple):
    """The first step of another tool's run, and the widest gap between two of its steps."""

    step: int
    name: str
    gap: float


class Comparison:
    """The runs that count, in groups of repeats. With `tasks`, a group is of one task."""

    def __init__(
        self,
        reader: MetricReader,
        over: str | Sequence[str] = SEED,
        by: str | Sequence[str] | None = None,
        *,
        tasks: str | Sequence[str] = (),
        unfinished: bool = False,
        each: bool = False,
    ) -> None:
        """With `each`, every run is a group of its own, also one that is tagged to be ignored."""
        self._reader, self.over = reader, over
        entries = reader.listing.entries if each else not_ignored(reader.listing.entries)
        self.tasks = known_keys(entries, tasks)
        entries = _with_a_task(entries, self.tasks)
        self.groups = alone(entries, self.tasks) if each else grouped(entries, over, by, self.tasks)
        if by is not None and not each:
            warn_of_pooled_tools(self.groups)
        #: The params that tell the groups apart, besides the task; and the few to show to people.
        self.keys = [key for key in self.groups[0].params if key not in self.tasks]
        shown = self.keys if by is not None or each else folded(entries, [*self.keys, *self.tasks])
        self.shown_keys = [key for key in shown if key not in self.tasks]
        self._numbers = {id(e): n for n, group in enumerate(self.groups) for e in group.entries}
        in_order = [entry for group in self.groups for entry in group.entries]
        self._counted = in_order if unfinished else _finished(in_order)
        self._is_counted = {*map(id, self._counted)}

    def only(self, number: int) -> "Comparison":
        """A comparison of just one of its groups."""
        part = copy(self)
        part.groups = [self.groups[number]]
        part._numbers = {id(entry): 0 for entry in part.groups[0].entries}
        part._counted = [entry for entry in part.groups[0].entries if id(entry) in self._is_counted]
        return part

    def series(self, metric: str) -> Iterator[tuple[int, Entry, Series]]:
        """Each run that has the metric, with the number of its group. The groups come in order."""
        holders: list[list[Entry]] = [[] for _ in self.groups]
        firsts: dict[int, list[_Start]] = {}
        for entry, series in self._reader.each(self._counted, metric):
            holders[number := self._numbers[id(entry)]].append(entry)
            if entry.manifest is None and len(steps := np.unique(series.steps)) > 1:
                start = _Start(int(steps[0]), entry.name, float(np.diff(steps).max()))
                firsts.setdefault(number, []).append(start)
            yield number, entry, series
        warn_of_repeats(holders, self.over)
        _warn_of_late_starts(firsts.values())

    def scores(self, metric: str, scoring: Scoring) -> list[list[Score]]:
        """For each group, the scores of its runs that have one."""
        scores: list[list[Score]] = [[] for _ in self.groups]
        ends: list[dict[str, int]] = [{} for _ in self.groups]
        uncovered, short = [], []
        for number, entry, series in self.series(metric):
            if not scoring.covers(series):
                uncovered.append(f"{entry.name} ({series.steps.min()} to {series.steps.max()})")
                continue
            scores[number].append(Score(entry, scoring.of(series)))
            if entry.status == "finished" and scoring.at is None:
                ends[number][entry.name] = int(series.steps.max())
            if scoring.last and scoring.points_in(series) < scoring.last:
                short.append(entry.name)
        if uncovered and not any(scores):
            raise ConfigError(f"no run has {metric} at step {scoring.at}: {few(uncovered)}")
        if uncovered:
            warn(f"{few(uncovered)} have no {metric} at step {scoring.at}, and are left out")
        if short:
            warn(f"{few(short)} have fewer than {scoring.last} points of {metric}, so all count")
        if spread := next(filter(None, map(unequal_lengths, ends)), None):
            warn(f"{spread}. To compare them at one step, give --at, or at= in Python")
        if spoilt := [s.entry.name for group in scores for s in group if not np.isfinite(s.value)]:
            what = f"the {scoring.value} {metric} is NaN or infinite"
            warn(f"{what}, and counts as such, in {few(spoilt)}")
        return scores


def unequal_lengths(ends: dict[str, int]) -> str | None:
    """Words for a group whose finished runs end far apart, given their last steps by name."""
    if not ends or min(ends.values()) >= (1 - _LENGTH_SLACK) * max(ends.values()) - 1:
        return None
    short, long = min(ends, key=ends.__getitem__), max(ends, key=ends.__getitem__)
    return (
        f"finished runs of one group differ in length: {short} ends at step {ends[short]:,}, and "
        f"{long} at {ends[long]:,}"
    )


def _warn_of_late_starts(groups: Iterable[list[_Start]]) -> None:
    """Lightning gives a fit that is resumed a new directory, which then passes for a new seed."""
    late = [
        f"{start.name} (at step {start.step:,})"
        for starts in groups
        for start in starts
        if start.step - min(starts).step > 1.5 * max(start.gap, min(starts).gap)
    ]
    if late:
        warn(
            f"{few(late)} begin later than others of their group. If they continue those, one "
            "training counts as two runs. Event files that lie in one directory are read as one"
        )


def axis_of(entry: Entry, series: Series) -> str | None:
    """A series' axis. None for another tool's steps, which may count what any of ours does."""
    is_known = entry.manifest is not None or series.axis in _COUNTS_OF_OTHER_THINGS
    return series.axis if is_known else None


def _with_a_task(entries: Sequence[Entry], tasks: Sequence[str]) -> list[Entry]:
    lacking = {e.name: None for e in entries if any(key not in e.params for key in tasks)}
    if len(lacking) == len(entries):
        raise ConfigError(f"no run has all of the params {', '.join(tasks)}")
    if lacking:
        warn(
            f"{few([*lacking])} have no param {' or '.join(tasks)}, and are left out. For another "
            "tool's runs, a pattern or an alias can give them one"
        )
    return [entry for entry in entries if entry.name not in lacking]


def _finished(entries: Sequence[Entry]) -> list[Entry]:
    if counts := Counter(entry.status for entry in entries if entry.status != "finished"):
        which = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        if counts.total() == len(entries):
            raise LoggingError(f"no run has finished ({which}). Include the unfinished ones")
        warn(f"{counts.total()} of {len(entries)} runs are unfinished and left out: {which}")
    return [entry for entry in entries if entry.status == "finished"]

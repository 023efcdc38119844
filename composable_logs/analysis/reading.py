"""One metric from many runs, a run at a time, with a count of those that are left out."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from composable_logs.analysis.groups import Group
from composable_logs.analysis.index import Entry, Track, report_damage
from composable_logs.core.errors import ConfigError, LoggingError, suggest, warn
from composable_logs.core.series import Series
from composable_logs.readers.stored import StoredRun
from composable_logs.run.ranks import ranks_in
from composable_logs.run.tags import IGNORE


def read_metric(
    groups: Sequence[Group],
    metric: str,
    *,
    unfinished: bool,
    source: str | None,
    damaged: dict[str, str],
    track: Track,
) -> Iterator[tuple[int, Entry, Series]]:
    """Each run that counts, with the number of its group. The groups come in order."""
    members = [(number, entry) for number, group in enumerate(groups) for entry in group.entries]
    chosen = [member for member in members if unfinished or member[1].status == "finished"]
    if len(chosen) < len(members):
        counts = Counter(entry.status for _, entry in members if entry.status != "finished")
        which = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        if not chosen:
            raise LoggingError(f"no run has finished ({which}). Include the unfinished ones")
        warn(f"{counts.total()} of {len(members)} runs are unfinished and left out: {which}")
    names: set[str] = set()

    def wanted(name: str) -> bool:
        names.add(name)
        return name == metric

    lacking, found = [], 0
    for number, entry in track(chosen):
        try:
            series = _series_of(entry, wanted, source)
        except (LoggingError, OSError) as error:
            report_damage(damaged, entry.name, error)
            continue
        if series is None:
            lacking.append(entry.name)
        else:
            found += 1
            yield number, entry, series
    if not found and not lacking:
        raise LoggingError("none of the runs can be read")
    if not found:
        hint = "It has no numbers." if metric in names else suggest(metric, names)
        raise ConfigError(f"no run has the metric {metric!r}. {hint}")
    if lacking:
        warn(f"{len(lacking)} of the runs have no {metric} and are left out: {few(lacking)}")


def not_ignored(entries: Sequence[Entry]) -> list[Entry]:
    ignored = [entry.name for entry in entries if IGNORE in entry.tags]
    if len(ignored) == len(entries):
        raise LoggingError(f"every run is tagged {IGNORE}, so none is left to compare")
    if ignored:
        count = f"{len(ignored)} of {len(entries)}"
        warn(f"{count} runs are tagged {IGNORE} and left out: {few(ignored)}")
    return [entry for entry in entries if IGNORE not in entry.tags]


def few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _series_of(entry: Entry, wanted: Callable[[str], bool], source: str | None) -> Series | None:
    """From the lowest rank and the fullest child that has it: a child may have a filter."""
    for rank in (0, *ranks_in(entry.path)):
        stored = StoredRun(entry.path, entry.manifest, rank)
        if source is None:
            names = [name for name in stored.sources if entry.manifest.children[name]["current"]]
            names = names or stored.sources or list(filter(None, [stored.default_source()]))
        else:
            names = stored.all_named(source)
        for name in names:
            series = stored.series(name, wanted, own_files=source is not None)
            if found := [one for one in series if one.values.dtype == np.float64]:
                return max(found, key=lambda one: len(one.steps))  # of one name on two axes
    return None

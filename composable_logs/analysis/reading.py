"""One metric from many runs, a run at a time, with a count of those that are left out."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from composable_logs.analysis.entry import Entry
from composable_logs.analysis.index import Listing, Track
from composable_logs.core.errors import ConfigError, LoggingError, few, suggest, warn
from composable_logs.core.record import series_name
from composable_logs.core.series import Series
from composable_logs.external.run import ExternalRun
from composable_logs.readers.sheet import plain
from composable_logs.readers.stored import StoredRun
from composable_logs.run.ranks import ranks_in
from composable_logs.run.tags import IGNORE


class MetricReader:
    """Reads a metric from runs of a listing, under any of its names."""

    def __init__(self, listing: Listing, source: str | None = None, track: Track = iter) -> None:
        self.listing, self.source, self.track = listing, source, track

    def each(self, entries: Sequence[Entry], metric: str) -> Iterator[tuple[Entry, Series]]:
        """In the order given. The damaged runs and those that lack it are left out, and named."""
        names: set[str] = set()
        names_of_lacking: set[str] = set()
        lacking, found = [], 0
        for entry in self.track(entries):
            own: set[str] = set()
            try:
                series = self.one(entry, metric, own.add)
            except (LoggingError, OSError) as error:
                self.listing.report_damage(entry.name, error)
                continue
            if series is None:
                lacking.append(entry.name)
                names |= own
                names_of_lacking |= own if entry.manifest is None else set()
            else:
                found += 1
                yield entry, series
        if not found and not lacking:
            raise LoggingError("none of the runs can be read")
        if not found:
            hint = "It has no numbers." if metric in names else suggest(metric, names)
            raise ConfigError(f"no run has the metric {metric!r}. {hint}")
        if lacking:
            hint = f". If they have it under another name, give an alias, OLD={metric}. "
            hint = hint + suggest(metric, names_of_lacking) if names_of_lacking else ""
            count = f"{len(lacking)} of the runs have no {metric} and are left out"
            warn(f"{count}: {few(lacking)}{hint}")

    def one(
        self, entry: Entry, metric: str, note_name: Callable[[str], None] = lambda _: None
    ) -> Series | None:
        """The series that has the very name goes before one that has another for the same."""
        alias, target = self.listing.aliases, self.listing.aliases(metric)

        def wanted(name: str) -> bool:
            note_name(name)
            # A header that was typed in another case is the same header.
            is_alike = entry.manifest is None and plain(name) == plain(metric)
            return alias(name) == target or is_alike

        def worth(series: Series) -> tuple[bool, int]:
            return series_name(series.scope, series.name) == metric, len(series.steps)

        for candidates in self._candidates(entry, wanted):
            if found := [
                one for one in candidates if one.values.dtype == np.float64 and len(one.steps)
            ]:
                best = max(found, key=worth)
                return best._replace(axis=alias(best.axis))
        return None

    def source_for(self, entry: Entry) -> str | None:
        """The name of one of our backends does not apply to a tool that wrote no such files."""
        run = entry.origin
        if isinstance(run, ExternalRun) and self.source not in run.sources:
            return None if any(other.manifest for other in self.listing.entries) else self.source
        return self.source

    def _candidates(self, entry: Entry, wanted: Callable[[str], bool]) -> Iterator[list[Series]]:
        """From the lowest rank and the fullest child first: a child may have a filter."""
        run, source = entry.origin, self.source_for(entry)
        if isinstance(run, ExternalRun):
            yield run.series(wanted, source)
            return
        for rank in (0, *ranks_in(entry.path)):
            stored = StoredRun(entry.path, run, rank)
            if source is None:
                names = [name for name in stored.sources if run.children[name]["current"]]
                names = names or stored.sources or list(filter(None, [stored.default_source()]))
            else:
                names = stored.all_named(source)
            for name in names:
                yield stored.series(name, wanted, own_files=source is not None)


def not_ignored(entries: Sequence[Entry]) -> list[Entry]:
    ignored = [entry.name for entry in entries if IGNORE in entry.tags]
    if len(ignored) == len(entries):
        raise LoggingError(f"every run is tagged {IGNORE}, so none is left to compare")
    if ignored:
        count = f"{len(ignored)} of {len(entries)}"
        warn(f"{count} runs are tagged {IGNORE} and left out: {few(ignored)}")
    return [entry for entry in entries if IGNORE not in entry.tags]

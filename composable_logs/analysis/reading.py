"""One metric from many runs, a run at a time, with a count of those that are left out."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from composable_logs.analysis.entry import Entry
from composable_logs.analysis.index import Listing, Track
from composable_logs.core.errors import ConfigError, LoggingError, few, suggest, warn
from composable_logs.core.record import series_name
from composable_logs.core.series import Series
from composable_logs.external.run import SOURCES, ExternalRun
from composable_logs.readers.sheet import plain
from composable_logs.readers.stored import StoredRun
from composable_logs.run.ranks import ranks_in
from composable_logs.run.tags import IGNORE


class MetricReader:
    """A reader of one metric from the runs of a listing, under any of its names."""

    def __init__(self, listing: Listing, source: str | None = None, track: Track = iter) -> None:
        self.listing, self.source, self.track = listing, source, track
        self._has_ours = any(entry.manifest for entry in listing.entries)

    def each(self, entries: Sequence[Entry], metric: str) -> Iterator[tuple[Entry, Series]]:
        """In the order given. The damaged runs and those that lack it are left out, and named."""
        names: set[str] = set()
        names_of_lacking: set[str] = set()
        lacking, restarted, found = [], [], 0
        for entry in self.track(self.with_the_source(entries)):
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
                if (at := _restart(series)) and _may_be_two_trainings(entry, series):
                    restarted.append(f"{entry.name} ({at})")
                yield entry, series
        if not found and not lacking:
            raise LoggingError("none of the runs can be read")
        if not found:
            hint = "It has no numbers." if metric in names else suggest(metric, names)
            raise ConfigError(f"no run has the metric {metric!r}. {hint}")
        if restarted:
            warn(
                f"the steps of {metric} go back in {few(restarted)}. If that is a second training, "
                "the two are mixed: they are read in step order, and averaged at the same step"
            )
        if lacking:
            hint = f". If they have it under another name, give an alias, OLD={metric}. "
            hint = hint + suggest(metric, names_of_lacking) if names_of_lacking else ""
            count = f"{len(lacking)} of the runs have no {metric} and are left out"
            warn(f"{count}: {few(lacking)}{hint}")

    def one(
        self, entry: Entry, metric: str, note_name: Callable[[str], None] = lambda _: None
    ) -> Series | None:
        """One run's numbers of a metric. The exact name goes before an alias of it.

        `note_name` is told each name that the run has, for a hint if the metric is not found.
        """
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
        """A name that only our runs can have, such as `journal`, does not apply to other tools'."""
        if entry.manifest is None and self.source not in SOURCES and self._has_ours:
            return None
        return self.source

    def with_the_source(self, entries: Sequence[Entry]) -> list[Entry]:
        """Without the runs of other tools that have no files of the kind that was asked for."""
        lacking = {
            entry.name: entry.origin.sources
            for entry in entries
            if isinstance(entry.origin, ExternalRun)
            and self.source_for(entry) not in (None, *entry.origin.sources)
        }
        if lacking and len(lacking) == len(entries):
            hint = suggest(str(self.source), {kind for own in lacking.values() for kind in own})
            raise ConfigError(f"no run has the source {self.source!r}. {hint}")
        if lacking:
            warn(f"{few([*lacking])} have no source {self.source}, and are left out")
        return [entry for entry in entries if entry.name not in lacking]

    def open(self, entry: Entry, rank: int) -> StoredRun:
        return StoredRun(entry.path, entry.manifest, rank)

    def _of_another_tool(
        self, entry: Entry, run: ExternalRun, wanted: Callable[[str], bool]
    ) -> list[Series]:
        return run.series(wanted, self.source_for(entry))

    def _candidates(self, entry: Entry, wanted: Callable[[str], bool]) -> Iterator[list[Series]]:
        """The wanted series in each rank and child, the likeliest first. A filter may hide some."""
        run, source = entry.origin, self.source_for(entry)
        if isinstance(run, ExternalRun):
            yield self._of_another_tool(entry, run, wanted)
            return
        for rank in (0, *ranks_in(entry.path)):
            stored = self.open(entry, rank)
            if source is None:
                names = [name for name in stored.sources if run.children[name]["current"]]
                names = names or stored.sources or list(filter(None, [stored.default_source()]))
            else:
                names = stored.all_named(source)
            for name in names:
                yield stored.series(name, wanted, own_files=source is not None)


def _restart(series: Series) -> str | None:
    """Words for the first place at which its steps go back."""
    places = np.flatnonzero(np.diff(series.steps) < 0)
    return "from {:,} to {:,}".format(*series.steps[places[0] :][:2]) if len(places) else None


def _may_be_two_trainings(entry: Entry, series: Series) -> bool:
    """A table's rows may be in any order. A run of ours may get results for early steps."""
    if entry.manifest is None:
        return entry.path.is_dir()
    stays = int(np.count_nonzero(np.diff(series.steps) == 0))
    return len(np.unique(series.steps)) + stays < len(series.steps)


def not_ignored(entries: Sequence[Entry]) -> list[Entry]:
    ignored = [entry.name for entry in entries if IGNORE in entry.tags]
    if len(ignored) == len(entries):
        raise LoggingError(f"every run is tagged {IGNORE}, so none is left to compare")
    if ignored:
        count = f"{len(ignored)} of {len(entries)}"
        warn(f"{count} runs are tagged {IGNORE} and left out: {few(ignored)}")
    return [entry for entry in entries if IGNORE not in entry.tags]

"""The runs under a root, without their records. It imports no pandas, to start quickly."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from composable_logs.analysis.aliases import Aliases
from composable_logs.analysis.entry import Entry, is_like_a_seed, sortable
from composable_logs.analysis.external_entries import sorted_out, warn_if_unmatched
from composable_logs.analysis.folding import fill_in_choices
from composable_logs.analysis.places import Places
from composable_logs.bucket.copies import Depth
from composable_logs.bucket.trees import fetched
from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.options import PathText
from composable_logs.external.patterns import Patterns

#: Wraps a long loop, as a progress bar does.
Track: TypeAlias = Callable[[Sequence[Any]], Iterable[Any]]


@dataclass
class Listing:
    """The runs that were found, and the aliases by which their metrics are to be read."""

    aliases: Aliases
    entries: list[Entry] = field(default_factory=list)
    #: What is wrong with each run that could not be read so far, by its name.
    damaged: dict[str, str] = field(default_factory=dict)

    def counts(self) -> str:
        """How many runs have each status, such as `4 finished, 1 failed`."""
        counts = Counter[str](entry.status for entry in self.entries)
        counts += Counter(damaged=len(self.damaged))
        return ", ".join(f"{count} {status}" for status, count in counts.most_common())

    def report_damage(self, name: str, error: Exception) -> None:
        self.damaged[name] = str(error)
        warn(f"the run {name} is left out: {error}")


def absolute(roots: Sequence[PathText]) -> list[Path]:
    return [Path(os.path.abspath(Path(root).expanduser())) for root in roots]


def scan(
    roots: Sequence[PathText],
    aliases: Aliases,
    pattern: str | Sequence[str] | None = None,
    track: Track = iter,
    depth: Depth = Depth.RECORDS,
) -> Listing:
    """The runs at any depth, ours first. A root may also be another tool's file.

    `depth` says how much is fetched of the runs at an address.
    """
    patterns, listing = Patterns(pattern), Listing(aliases)
    places = Places.under(absolute([fetched(root, depth) for root in roots]))
    for path in track([*places.ours, *places.others]):
        try:
            listing.entries += places.entries_at(path, patterns)
        except (LoggingError, OSError) as error:
            listing.report_damage(places.name_of(path), error)
    if not listing.entries:
        raise LoggingError("none of the runs can be read")
    settle(listing, patterns)
    return listing


def settle(listing: Listing, patterns: Patterns) -> None:
    """Give each run the params that can only be told from all runs together."""
    listing.entries = sorted_out(listing.entries)
    if patterns:
        warn_if_unmatched(listing.entries, patterns)
    _tell_parents_apart(listing.entries)
    for entry in listing.entries if listing.aliases else ():
        listing.aliases.rename_params(entry)
    fill_in_choices(listing.entries)


def _tell_parents_apart(entries: Sequence[Entry]) -> None:
    """Forks with the same params are not one experiment, if their parents' params differed."""
    forks = [
        (entry, run.parent.get("changed_params", {}))
        for entry in entries
        if (run := entry.manifest) and run.parent
    ]
    for key in {key for _, changed in forks for key in changed if not is_like_a_seed(key)}:
        values = [c[key]["from"] if key in c else fork.params.get(key) for fork, c in forks]
        if len(set(map(sortable, values))) > 1:
            for (fork, _), value in zip(forks, values, strict=True):
                fork.params[f"parent.{key}"] = value

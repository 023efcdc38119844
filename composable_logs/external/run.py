"""A run of another tool: its files, and the series in them."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from composable_logs.core.errors import LoggingError, suggest
from composable_logs.core.record import series_name
from composable_logs.core.series import Series

Wanted: TypeAlias = Callable[[str], bool]
#: The kinds of files that other tools' runs have.
SOURCES = ("csv", "file", "tensorboard", "monitor")


@dataclass
class ExternalRun:
    """A directory that has no `run.json`, a CSV file, or some of the rows of one."""

    path: Path
    #: What reads each kind of file that it has, with the most exact first.
    sources: dict[str, Callable[[Wanted], list[Series]]]
    #: For one of several runs in a file: the cells that its rows have in common.
    cells: dict[str, Any] = field(default_factory=dict)
    #: The directory in which a second logger wrote the same points.
    twin: "ExternalRun | None" = None

    def series(self, wanted: Wanted = lambda _: True, source: str | None = None) -> list[Series]:
        """Unless a source is named, each series comes from the first that has its beginning.

        A training that was continued has written `progress.csv` anew, and kept its event files.
        """
        if source is not None and source not in self.sources:
            hint = suggest(source, self.sources)
            raise LoggingError(f"{self.path} has no source {source!r}. {hint}")
        found: dict[str, list[Series]] = {}
        for read in (self.sources[name] for name in ([source] if source else self.sources)):
            own = defaultdict(list)
            for series in read(wanted):
                own[series_name(series.scope, series.name)].append(series)
            found |= {
                name: parts
                for name, parts in own.items()
                if name not in found or _first_step(parts) < _first_step(found[name])
            }
        return [series for parts in found.values() for series in parts]


def _first_step(parts: list[Series]) -> float:
    return min((int(one.steps.min()) for one in parts if len(one.steps)), default=math.inf)

"""A run of another tool: its files, and the series in them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from composable_logs.core.errors import LoggingError, suggest
from composable_logs.core.record import series_name
from composable_logs.core.series import Series

Wanted: TypeAlias = Callable[[str], bool]


@dataclass
class ExternalRun:
    """A directory that has no `run.json`, a CSV file, or some of the rows of one."""

    path: Path
    #: What reads each kind of file that it has, with the most exact first.
    sources: dict[str, Callable[[Wanted], list[Series]]]
    #: For one of several runs in a file: the cells that its rows have in common.
    cells: dict[str, Any] = field(default_factory=dict)

    def series(self, wanted: Wanted = lambda _: True, source: str | None = None) -> list[Series]:
        """Unless a source is named, each series comes from the first that has it."""
        if source is not None and source not in self.sources:
            hint = suggest(source, self.sources)
            raise LoggingError(f"{self.path} has no source {source!r}. {hint}")
        found: list[Series] = []
        for read in (self.sources[name] for name in ([source] if source else self.sources)):
            known = {series_name(series.scope, series.name) for series in found}
            found += [s for s in read(wanted) if series_name(s.scope, s.name) not in known]
        return found

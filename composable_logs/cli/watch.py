"""`runs --watch`."""

import shutil
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from composable_logs.analysis.entry import Entry
from composable_logs.analysis.index import Listing
from composable_logs.analysis.pulse import pulse_of
from composable_logs.analysis.reading import MetricReader
from composable_logs.cli.tables import Columns, Table
from composable_logs.cli.terminal import say, terminal_width
from composable_logs.core.errors import LoggingError, suggest
from composable_logs.core.series import Series

_CLEAR = "\x1b[H\x1b[2J"


class Watch:
    """A table of runs that is printed again and again. A run that has ended is read only once."""

    def __init__(
        self,
        listings: Callable[[], Listing],
        table_of: Callable[[Listing, Columns], Table],
        metrics: Sequence[str],
        score: Callable[[Series], float],
        source: str | None,
    ) -> None:
        self._listings, self._table_of = listings, table_of
        self._metrics, self._score, self._source = metrics, score, source
        self._ended: dict[tuple[Any, ...], dict[str, Any]] = {}
        self._names: set[str] = set()

    def follow(self, interval: float) -> None:
        """It rests at least as long as a look took, so a large sweep cannot keep a core busy."""
        with suppress(KeyboardInterrupt), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they would come at every look
            while True:
                began, text = time.monotonic(), self._look()
                print(_CLEAR * sys.stdout.isatty(), end="")
                say(text if sys.stdout.isatty() else f"{text}\n")
                sys.stdout.flush()
                time.sleep(max(interval, time.monotonic() - began))

    def _look(self) -> str:
        """The first job may not have begun yet, so no error ends the watch."""
        now = time.strftime("%H:%M:%S")
        try:
            listing = self._listings()
        except (LoggingError, OSError) as error:
            return f"{now}  {error}"
        reader = MetricReader(listing, self._source)
        columns: Columns = {title: {} for title in [*(self._metrics or ["latest"]), "steps/s"]}
        for entry in listing.entries:
            for title, cell in self._cells(entry, reader).items():
                columns[title][entry.name] = cell
        table, notes = self._table_of(listing, columns), [f"{now}  {listing.counts()}"]
        for metric in (name for name in self._metrics if self._names and not columns[name]):
            notes.append(f"No run has {metric} yet. {suggest(metric, self._names)}")
        if sys.stdout.isatty():
            notes += _fit_height(table, shutil.get_terminal_size().lines - len(notes) - 4)
        if width := terminal_width():
            table.fit(width, kept=3 + len(columns))
        return "\n".join([table.table(), *notes])

    def _cells(self, entry: Entry, reader: MetricReader) -> dict[str, Any]:
        run = entry.manifest
        state = entry.path, entry.status, run and (run.id, len(run.attempts), run.journal_end)
        if state in self._ended:
            return self._ended[state]
        cells: dict[str, Any] = {}
        try:
            for metric in self._metrics:
                if series := reader.one(entry, metric, self._names.add):
                    cells[metric] = self._score(series)
            if pulse := pulse_of(entry):
                cells |= {} if self._metrics else {"latest": f"{pulse.name} {pulse.value:.4g}"}
                cells |= {"steps/s": pulse.rate} if entry.status == "running" else {}
        except (LoggingError, OSError) as error:
            reader.listing.report_damage(entry.name, error)
            return cells
        if run and entry.status != "running":
            self._ended[state] = cells
        return cells


def _fit_height(table: Table, room: int) -> list[str]:
    """The running ones stay in sight, and the order stays as it is."""
    if (hidden := len(table.rows) - max(room, 1)) <= 0:
        return []
    places = sorted(range(len(table.rows)), key=lambda place: table.rows[place][1] != "running")
    table.rows = [table.rows[place] for place in sorted(places[:-hidden])]
    return [f"{hidden} more do not fit"]

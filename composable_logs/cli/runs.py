"""`runs`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

from typer import BadParameter, Option

from composable_logs.analysis.entry import Entry, listed, titles, varying
from composable_logs.analysis.folding import folded
from composable_logs.analysis.index import Listing
from composable_logs.bucket.copies import Depth
from composable_logs.cli.comparing import Last, Mode, Value, WhichMode, WhichValue, mode_for
from composable_logs.cli.options import (
    Alias,
    Form,
    Output,
    Pattern,
    Roots,
    Source,
    Where,
    reader_of,
    select,
)
from composable_logs.cli.tables import Columns, Table, format_for, is_for_people
from composable_logs.cli.terminal import tell, terminal_width


def runs(
    roots: Roots = None,
    where: Where = None,
    metric: Annotated[
        list[str] | None,
        Option("--metric", "-m", help="Show each run's value of this. May be repeated."),
    ] = None,
    value: WhichValue = Value.last,
    last: Last = None,
    sort: Annotated[bool, Option("--sort", help="The best first, by the first metric.")] = False,
    mode: WhichMode = None,
    watch: Annotated[
        bool, Option("--watch", help="Follow the runs until Ctrl-C, with their steps a second.")
    ] = False,
    interval: Annotated[
        float, Option(min=0.1, max=3600, metavar="SECS", help="Between two looks of --watch.")
    ] = 2,
    source: Source = None,
    alias: Alias = None,
    pattern: Pattern = None,
    form: Form = None,
    output: Output = None,
) -> None:
    """List runs, with their status, their progress, their tags and the params that differ."""
    chosen_format, metrics = format_for(form, output), listed(metric or ())
    if sort and not metrics:
        raise BadParameter("it needs a --metric to sort by", param_hint="--sort")
    if watch and (output or chosen_format != "table"):
        raise BadParameter("it takes no --output and no other --format", param_hint="--watch")
    order = mode_for(metrics[0], mode, value) if sort else None

    def table_of(listing: Listing, columns: Columns) -> Table:
        entries = (
            _best_first(listing.entries, columns[metrics[0]], order) if order else listing.entries
        )
        return _table(entries, columns, folds=is_for_people(chosen_format))

    if watch:
        from composable_logs.cli.watch import Watch

        listings = partial(select, roots, where, alias, pattern, quietly=True)
        Watch(listings, table_of, metrics, _scorer(value, last), source).follow(interval)
        return
    depth = Depth.RECORDS if metrics else Depth.HEADS
    listing, columns = select(roots, where, alias, pattern, depth=depth), {}
    for name in metrics:
        score, found = _scorer(value, last), reader_of(listing, source).each(listing.entries, name)
        columns[name] = {entry.name: score(series) for entry, series in found}
    table = table_of(listing, columns)
    width = terminal_width() if metrics and chosen_format == "table" and not output else None
    if width and (hidden := table.fit(width, kept=3 + len(columns))):
        tell(f"Too narrow for {', '.join(hidden)}. --output and --format have every column")
    table.write(form, output)
    tell(listing.counts())


def _scorer(value: Value, last: int | None) -> Callable[[Any], float]:
    from composable_logs.analysis.scoring import Scoring

    return Scoring.checked(value.value, last).of


def _best_first(entries: Sequence[Entry], values: dict[str, float], mode: Mode) -> list[Entry]:
    """Then those with a NaN, and last those that lack the metric."""

    def place(entry: Entry) -> tuple[int, float]:
        if (value := values.get(entry.name)) is None or math.isnan(value):
            return 1 + (value is None), 0
        return 0, -value if mode is Mode.max else value

    return sorted(entries, key=place)


def _table(entries: Sequence[Entry], columns: Columns, *, folds: bool) -> Table:
    """With further columns, the axis makes room for them."""
    head = ["run", "status", "last_step", *["axis"] * (not columns)]
    further = [f"metric.{title}" if title in head else title for title in columns]
    keys = folded(entries, varying(entries)) if folds else varying(entries)
    params = titles(keys, [*head, *further])
    rows = [
        [
            *[entry.name, entry.status, entry.last_step, entry.axis][: len(head)],
            *(column.get(entry.name) for column in columns.values()),
            *map(entry.params.get, params),
        ]
        for entry in entries
    ]
    every = [*head, *further, *params.values()]
    if any(entry.tags for entry in entries):
        every.append("run.tags" if "tags" in every else "tags")
        rows = [[*row, ",".join(e.tags) or None] for row, e in zip(rows, entries, strict=True)]
    return Table(every, rows, further)

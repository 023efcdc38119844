"""`best`."""

from typing import Annotated

from typer import Option

from composable_logs.analysis.entry import titles, varying
from composable_logs.analysis.folding import folded
from composable_logs.bucket.copies import shown_as
from composable_logs.bucket.stand_ins import whereabouts
from composable_logs.cli.comparing import Metric, WhichMode, mode_for, only_one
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
from composable_logs.cli.tables import Table, format_for
from composable_logs.cli.terminal import say, tell
from composable_logs.core.errors import printable
from composable_logs.core.text import shown


def best(
    metrics: Metric,
    roots: Roots = None,
    mode: WhichMode = None,
    where: Where = None,
    top: Annotated[int, Option(min=1, metavar="N", help="How many runs to give.")] = 1,
    with_checkpoint: Annotated[
        bool, Option("--with-checkpoint", help="Count only steps whose checkpoint is kept.")
    ] = False,
    source: Source = None,
    alias: Alias = None,
    pattern: Pattern = None,
    form: Form = None,
    output: Output = None,
) -> None:
    """Find the best value of a metric: its run, its step and its checkpoint."""
    from composable_logs.analysis.best import best_points

    metric = only_one(metrics)
    is_plain = format_for(form, output) == "table" and output is None
    listing = select(roots, where, alias, pattern)
    reader, chosen = reader_of(listing, source), mode_for(metric, mode)
    found = best_points(reader, metric, chosen.value, with_checkpoint=with_checkpoint)[:top]
    keys = folded(listing.entries, varying(listing.entries))
    head, tail = ["run", "status", "value", "step"], ["path", "checkpoint"]
    columns = [*head, *titles(keys, [*head, *tail]).values(), *tail]
    rows = [
        [
            e.name,
            e.status,
            value,
            step,
            *map(e.params.get, keys),
            shown_as(e.path),
            whereabouts(file),
        ]
        for e, value, step, file in found
    ]
    if is_plain:  # one below the other, as paths are long
        room = max(len(printable(column)) for column in columns) + 2
        for number, row in enumerate(rows):
            row[2] = f"{row[2]:.6g}"
            pairs = [(t, cell) for t, cell in zip(columns, row, strict=True) if cell is not None]
            say(
                "\n" * bool(number)
                + "\n".join(f"{printable(t):<{room}}{shown(c)}" for t, c in pairs)
            )
    else:
        Table(columns, rows, ["value"], digits=6).write(form, output)
    if found[0].checkpoint is None and found[0].entry.manifest:
        tell("No checkpoint of that step is kept. --with-checkpoint gives the best that has one")

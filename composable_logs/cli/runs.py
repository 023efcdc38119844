"""`runs`."""

from collections import Counter

from composable_logs.analysis.index import titles, varying
from composable_logs.cli.options import Form, Output, Roots, Where, select
from composable_logs.cli.tables import Table
from composable_logs.cli.terminal import tell


def runs(
    roots: Roots = None, where: Where = None, form: Form = None, output: Output = None
) -> None:
    """List runs, with their status, their progress, their tags and the params that differ."""
    entries, damaged = select(roots, where)
    head = ["run", "status", "last_step", "axis"]
    params = titles(varying(entries), head)
    rows = [[e.name, e.status, e.last_step, e.axis, *map(e.params.get, params)] for e in entries]
    columns = [*head, *params.values()]
    if any(entry.tags for entry in entries):
        columns.append("run.tags" if "tags" in columns else "tags")
        rows = [[*row, ",".join(e.tags) or None] for row, e in zip(rows, entries, strict=True)]
    Table(columns, rows).write(form, output)
    counts = Counter[str](entry.status for entry in entries) + Counter(damaged=len(damaged))
    tell(", ".join(f"{count} {status}" for status, count in counts.most_common()))

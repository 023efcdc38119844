"""`compare`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import BadParameter, Option

from composable_logs.analysis.entry import listed, sort_key, titles
from composable_logs.cli.comparing import (
    At,
    By,
    Digits,
    Label,
    Last,
    Metrics,
    Mode,
    Over,
    Statistic,
    Unfinished,
    Value,
    WhichStatistic,
    WhichValue,
    best_among,
    mode_for,
)
from composable_logs.cli.labels import Labels
from composable_logs.cli.options import (
    Alias,
    Form,
    Pattern,
    Roots,
    Source,
    Where,
    reader_of,
    select,
)
from composable_logs.cli.tables import Spread, Table, format_for, is_for_people

if TYPE_CHECKING:
    from composable_logs.analysis.comparison import Comparison


class _Cell(NamedTuple):
    """What one group has on one metric. Too few runs leave a figure None."""

    params: dict[str, Any]
    metric: str
    n: int
    #: The centre, the standard deviation, and the interval's two ends.
    figures: list[float | None]


def compare(
    metric: Metrics,
    roots: Roots = None,
    over: Over = None,
    by: By = None,
    columns: Annotated[
        list[str] | None,
        Option(metavar="PARAM", help="A column for each value, such as of env. May be repeated."),
    ] = None,
    where: Where = None,
    value: WhichValue = Value.last,
    last: Last = None,
    at: At = None,
    statistic: WhichStatistic = Statistic.mean,
    mode: Annotated[
        list[Mode] | None,
        Option(
            help="Whether high or low is best, for the bold. Once, or once for each metric.",
            case_sensitive=False,
            show_default="max",
        ),
    ] = None,
    unfinished: Unfinished = False,
    source: Source = None,
    alias: Alias = None,
    pattern: Pattern = None,
    label: Label = None,
    form: Form = None,
    digits: Digits = 4,
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", help="A file, whose ending chooses the format. May be repeated."),
    ] = None,
) -> None:
    """Compare runs on a metric: a row for each setting, with a 95% interval across seeds."""
    from composable_logs.analysis.comparison import Comparison
    from composable_logs.analysis.estimates import estimate_of
    from composable_logs.analysis.pooling import warn_of_pooled_tasks
    from composable_logs.analysis.scoring import Scoring

    paths: Sequence[Path | None] = output or [None]
    formats = [format_for(form, path) for path in paths]  # a slip should not cost a long read
    scoring, metrics = Scoring.checked(value.value, last, at), listed(metric)
    if mode and len(mode) not in (1, len(metrics)):
        raise BadParameter("give it once, or once for each metric", param_hint="--mode")
    listing = select(roots, where, alias, pattern)
    labels = Labels(label, listing.entries, metrics)
    comparison = Comparison(
        reader_of(listing, source),
        over or "seed",
        by or None,
        tasks=columns or (),
        unfinished=unfinished,
    )
    warn_of_pooled_tasks(comparison.groups, is_iqm=statistic is Statistic.iqm)
    cells = []
    for name in metrics:
        for group, scores in zip(comparison.groups, comparison.scores(name, scoring), strict=True):
            found = estimate_of([score.value for score in scores], statistic.value)
            # Too few runs leave a gap. A NaN that was logged is shown as one.
            known = {0: 0, 1: 1}.get(len(scores), 4)
            figures = [*found[:known], *[None] * (4 - known)]
            cells.append(_Cell(group.params, name, len(scores), figures))
    modes: Sequence[Mode | None] = mode * len(metrics) if mode else [None] * len(metrics)
    for path, chosen in zip(paths, formats, strict=True):
        if is_for_people(chosen) and (columns or len(metrics) > 1):
            in_bold = zip(metrics, modes, strict=False) if chosen != "table" else ()
            best = {name: mode_for(name, one, value) for name, one in in_bold}
            table = _wide(cells, comparison, labels, best, is_symmetric=statistic is Statistic.mean)
        else:
            keys = comparison.shown_keys if is_for_people(chosen) else comparison.keys
            table = _long(cells, [*keys, *comparison.tasks], labels, statistic)
        table.digits = digits
        table.write(form, path)


def _long(
    cells: Sequence[_Cell], keys: Sequence[str], labels: Labels, statistic: Statistic
) -> Table:
    """A row for each group and metric."""
    names = [statistic.value, "std", "ci_low", "ci_high"]
    has_several = len({cell.metric for cell in cells}) > 1
    own = [*["metric"] * has_several, "n", *names]
    rows = [
        [
            *(labels.value(key, cell.params[key]) for key in keys),
            *[labels.name(cell.metric)] * has_several,
            cell.n,
            *cell.figures,
        ]
        for cell in sorted(cells, key=lambda cell: sort_key(cell.params, keys))
    ]
    return Table([*map(labels.name, titles(keys, own).values()), *own], rows, names)


def _wide(
    cells: Sequence[_Cell],
    comparison: "Comparison",
    labels: Labels,
    modes: dict[str, Mode],
    *,
    is_symmetric: bool,
) -> Table:
    """A row for each setting, and a column for each task and metric."""
    keys, tasks = comparison.shown_keys, comparison.tasks
    metrics = listed([cell.metric for cell in cells])
    rows: dict[Any, list[_Cell]] = defaultdict(list)
    columns: dict[Any, dict[Any, _Cell]] = defaultdict(dict)
    for cell in cells:
        row = sort_key(cell.params, keys), sort_key(cell.params, comparison.keys)
        rows[row].append(cell)
        columns[sort_key(cell.params, tasks), metrics.index(cell.metric)][row] = cell
    table = {
        row: [*(labels.value(key, own[0].params[key]) for key in keys), _count(own)]
        for row, own in sorted(rows.items())
    }
    head = [("", title) for title in (*map(labels.name, keys), "n")]
    for _, column in sorted(columns.items()):
        params, metric, _, _ = next(iter(column.values()))
        name = labels.name(metric) * (len(metrics) > 1)
        head.append((labels.heading(params, tasks), name))
        best = best_among([cell.figures[0] for cell in column.values()], modes.get(metric))
        for row, line in table.items():
            centre, _, low, high = column[row].figures if row in column else [None] * 4
            spread = (
                None if centre is None else Spread(centre, low, high, is_symmetric, centre == best)
            )
            line.append(spread)
    on_one_line = [" ".join(filter(None, title)) for title in head]
    return Table(on_one_line, list(table.values()), stacked=head if any(map(all, head)) else ())


def _count(cells: Sequence[_Cell]) -> int | str:
    counts = sorted({cell.n for cell in cells if cell.n}) or [0]
    return counts[0] if len(counts) == 1 else f"{counts[0]}-{counts[-1]}"

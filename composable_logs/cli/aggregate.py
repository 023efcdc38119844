"""`aggregate`."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from composable_logs.analysis.entry import sort_key, titles
from composable_logs.cli.comparing import (
    At,
    By,
    Digits,
    Label,
    Last,
    Metric,
    Mode,
    Over,
    Title,
    Unfinished,
    Value,
    WhichValue,
    Width,
    best_among,
    is_figure,
    only_one,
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
from composable_logs.cli.terminal import tell
from composable_logs.core.errors import require_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from composable_logs.analysis.across_tasks import Method, Result

_STATISTICS = {"mean": "Mean", "median": "Median", "iqm": "IQM", "optimality_gap": "Optimality gap"}
#: A profile's figure has a smooth line, and its table a length that can be read.
_THRESHOLDS_IN_A_FIGURE, _THRESHOLDS_IN_A_TABLE = 201, 11


class Kind(StrEnum):
    """What is worked out, for `--kind`."""

    scores = "scores"
    improvement = "improvement"
    profile = "profile"


_RESULTS = {Kind.improvement: "Probability of improvement", Kind.profile: "Share of runs above it"}


def aggregate(
    metrics: Metric,
    tasks: Annotated[
        list[str],
        Option(
            metavar="PARAM",
            help="What names a task, such as env. May be repeated.",
            show_default=False,
        ),
    ],
    roots: Roots = None,
    normalize: Annotated[
        Path | None,
        Option(metavar="FILE", help="Each task's low and high score, in CSV or YAML."),
    ] = None,
    kind: Annotated[
        Kind,
        Option(
            help="Mean, median, IQM and optimality gap; the probability of improvement; or the "
            "share of runs above each score.",
            case_sensitive=False,
        ),
    ] = Kind.scores,
    threshold: Annotated[
        list[float] | None,
        Option(metavar="SCORE", help="For a profile. May be repeated.", show_default="even steps"),
    ] = None,
    over: Over = None,
    by: By = None,
    where: Where = None,
    value: WhichValue = Value.last,
    last: Last = None,
    at: At = None,
    resamples: Annotated[
        int | None, Option(min=1, metavar="N", show_default="50,000, or 2,000 for a profile")
    ] = None,
    bootstrap_seed: Annotated[int, Option(min=0, metavar="N")] = 0,
    unfinished: Unfinished = False,
    source: Source = None,
    alias: Alias = None,
    pattern: Pattern = None,
    label: Label = None,
    form: Form = None,
    digits: Digits = 3,
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", help="A table's file, or a .png, .svg or .pdf. May be repeated."),
    ] = None,
    title: Title = "",
    xlabel: Annotated[str | None, Option(help="Under the figure.")] = None,
    width: Width = None,
) -> None:
    """Compare settings across tasks, on normalised scores, with 95% intervals."""
    from composable_logs.analysis import across_tasks
    from composable_logs.analysis.comparison import Comparison
    from composable_logs.analysis.normalizing import Ranges
    from composable_logs.analysis.scoring import Scoring

    metric = only_one(metrics)
    figures = [path for path in output or () if is_figure(path)]
    tables: list[Path | None] = [p for p in output if p not in figures] if output else [None]
    formats = [format_for(form, path) for path in tables]
    if figures:
        require_extra("matplotlib", "plot", "a figure")
    scoring, listing = Scoring.checked(value.value, last, at), select(roots, where, alias, pattern)
    ranges = None if normalize is None else Ranges(normalize, listing.aliases)
    labels, reader = Labels(label, listing.entries, [metric]), reader_of(listing, source)
    comparison = Comparison(reader, over or "seed", by or None, tasks=tasks, unfinished=unfinished)
    keys = comparison.shown_keys
    methods = across_tasks.methods_of(comparison, metric, scoring, ranges)
    methods.sort(key=lambda method: sort_key(method.params, keys))

    def profiles(count: int) -> list["Result"]:
        thresholds = sorted(threshold) if threshold else count
        draws = resamples or across_tasks.PROFILE_RESAMPLES
        return across_tasks.profiles(methods, thresholds, draws, bootstrap_seed)

    if kind is Kind.profile:
        results = profiles(_THRESHOLDS_IN_A_TABLE)
    else:
        work_out = across_tasks.aggregates if kind is Kind.scores else across_tasks.improvements
        results = work_out(methods, resamples or across_tasks.RESAMPLES, bootstrap_seed)
    for path, chosen in zip(tables, formats, strict=True):
        if kind is Kind.scores and is_for_people(chosen):
            table = _scores(results, keys, labels)
        else:
            table = _long(results, kind, keys, labels, in_one_cell=is_for_people(chosen))
        table.digits = digits
        table.write(form, path)
    if figures:
        from composable_logs.figures import page

        names = {id(m): labels.pairs(m.params, keys) for m in methods}
        score = labels.name(metric) if ranges is None else "Normalised score"
        if xlabel is None:
            xlabel = _RESULTS[kind] if kind is Kind.improvement else score
        with page.look():
            if kind is Kind.profile:
                figure = _draw_profiles(
                    profiles(_THRESHOLDS_IN_A_FIGURE), names, xlabel, title, width
                )
            else:
                figure = _draw_intervals(results, kind, names, xlabel, title, width)
            for path in figures:
                page.save(figure, path)
                tell(f"Wrote {path}")


def _cells(method: "Method", keys: Sequence[str], labels: Labels) -> list[Any]:
    return [labels.value(key, method.params[key]) for key in keys]


def _bounds(result: "Result") -> list[float | None]:
    """The interval's ends. They are None if each task has only one run."""
    return [None, None] if result.low != result.low else [result.low, result.high]


def _spread(result: "Result", *, is_best: bool = False) -> Spread:
    low, high = _bounds(result)
    return Spread(result.value, low, high, is_symmetric=False, is_best=is_best)


def _long(
    results: Sequence["Result"],
    kind: Kind,
    keys: Sequence[str],
    labels: Labels,
    *,
    in_one_cell: bool,
) -> Table:
    """A row for each result."""
    figures = [_RESULTS[kind]] if in_one_cell else ["value", "ci_low", "ci_high"]
    own = "statistic" if kind is Kind.scores else "threshold"
    params = [*map(labels.name, titles(keys, [own, *figures]).values())]
    is_pairs, rows = kind is Kind.improvement, []
    for result in results:
        about = _cells(result.of, keys, labels) if is_pairs else [result.of]
        found = [_spread(result)] if in_one_cell else [result.value, *_bounds(result)]
        rows.append([*_cells(result.method, keys, labels), *about, *found])
    other = "against " if in_one_cell else "other."
    middle = [f"{other}{title}" for title in params] if is_pairs else [own]
    return Table([*params, *middle, *figures], rows, [own, *figures])


def _scores(results: Sequence["Result"], keys: Sequence[str], labels: Labels) -> Table:
    """A row for each method. A small optimality gap is the best."""
    rows: dict[int, list[Any]] = {}
    for result in results:
        method, rivals = result.method, [r.value for r in results if r.of == result.of]
        best = best_among(rivals, Mode.min if result.of == "optimality_gap" else Mode.max)
        counts = len(method.runs), sum(map(len, method.runs.values()))
        row = rows.setdefault(id(method), [*_cells(method, keys, labels), *counts])
        row.append(_spread(result, is_best=result.value == best))
    head = [*map(labels.name, keys), "tasks", "runs", *_STATISTICS.values()]
    return Table(head, list(rows.values()))


def _draw_intervals(
    results: Sequence["Result"],
    kind: Kind,
    names: dict[int, str],
    xlabel: str,
    title: str,
    width: float | None,
) -> "Figure":
    from composable_logs.figures.intervals import Bar, draw

    places = {method: place for place, method in enumerate(names)}

    def bar(result: "Result") -> Bar:
        return Bar(result.value, result.low, result.high, places[id(result.method)])

    if kind is Kind.scores:
        panels = {
            name: [bar(r) for r in results if r.of == key] for key, name in _STATISTICS.items()
        }
        return draw(panels, list(names.values()), xlabel, width=width, title=title)
    # Each pair once, with the likelier winner first.
    pairs = [r for r in results if (r.value, places[id(r.of)]) > (0.5, places[id(r.method)])]
    texts = [f"{names[id(pair.method)]} > {names[id(pair.of)]}" for pair in pairs]
    return draw({"": [*map(bar, pairs)]}, texts, xlabel, width=width, title=title, even_at=0.5)


def _draw_profiles(
    results: Sequence["Result"], names: dict[int, str], xlabel: str, title: str, width: float | None
) -> "Figure":
    import numpy as np

    from composable_logs.analysis.curves import Curve
    from composable_logs.analysis.estimates import Estimate
    from composable_logs.figures.curves import Panel, draw
    from composable_logs.figures.page import check_styles

    check_styles(len(names))
    curves = {}
    for place, method in enumerate(names):
        thresholds, shares, low, high = np.transpose(
            [r[1:] for r in results if id(r.method) == method]
        )
        estimate = Estimate(shares, np.full(len(shares), np.nan), low, high)
        curves[place] = Curve({}, "", thresholds, estimate, np.empty((0, len(shares))))
    panel = Panel("", xlabel, _RESULTS[Kind.profile], curves)
    labels = list(names.values())
    return draw([panel], labels, "95% interval", width=width, title=title, counts_steps=False)

"""`plot`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from composable_logs.analysis.entry import listed, sort_key
from composable_logs.analysis.groups import RUN
from composable_logs.analysis.selecting import named
from composable_logs.cli.comparing import (
    Axis,
    Band,
    By,
    Label,
    Metrics,
    Over,
    Smooth,
    Statistic,
    Title,
    Unfinished,
    WhichBand,
    WhichStatistic,
    Width,
    X,
    check_figures,
    check_smooth,
)
from composable_logs.cli.labels import Labels
from composable_logs.cli.options import Alias, Pattern, Roots, Source, Where, reader_of, select
from composable_logs.cli.terminal import tell
from composable_logs.core.errors import require_extra, warn

if TYPE_CHECKING:
    from composable_logs.analysis.comparison import Comparison
    from composable_logs.analysis.curves import Curve

_MOST_IN_A_ROW = 5
_TIME_UNITS = ((3600, "h"), (60, "min"), (1, "s"))
_BANDS = {
    Band.ci: ", 95% interval",
    Band.std: " ± standard deviation",
    Band.sem: " ± standard error",
    Band.minmax: ", least to most",
    Band.iqr: ", interquartile range",
    Band.none: "",
}


def plot(
    metric: Metrics,
    roots: Roots = None,
    output: Annotated[
        list[Path] | None,
        Option(
            "--output",
            "-o",
            help="A .png, .svg or .pdf file. May be repeated.",
            show_default="plot.png",
        ),
    ] = None,
    over: Over = None,
    by: By = None,
    panels: Annotated[
        list[str] | None,
        Option(metavar="PARAM", help="A panel for each value, such as of env. May be repeated."),
    ] = None,
    where: Where = None,
    statistic: WhichStatistic = Statistic.mean,
    band: WhichBand = Band.ci,
    smooth: Smooth = 0,
    bins: Annotated[
        int | None,
        Option(min=1, max=1000, metavar="N", help="Average each run within N equal stretches."),
    ] = None,
    runs: Annotated[bool, Option("--runs", help="Draw each run faintly as well.")] = False,
    each: Annotated[bool, Option("--each", help="A curve for each run, and no mean.")] = False,
    only: Annotated[
        list[str] | None,
        Option(metavar="RUN", help="Only this run, by its name in `runs`. May be repeated."),
    ] = None,
    keep_spikes: Annotated[
        bool, Option("--keep-spikes", help="Thin a long curve to its extremes, as the viewer does.")
    ] = False,
    x: Axis = X.step,
    unfinished: Unfinished = False,
    source: Source = None,
    alias: Alias = None,
    pattern: Pattern = None,
    label: Label = None,
    log_y: Annotated[bool, Option("--log-y", help="A logarithmic vertical axis.")] = False,
    xlim: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The steps, or the seconds, to show."),
    ] = None,
    ylim: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="The values to show.")
    ] = None,
    title: Title = "",
    xlabel: Annotated[str | None, Option(help="In place of the axis's name.")] = None,
    ylabel: Annotated[str | None, Option(help="In place of the metric's name.")] = None,
    width: Width = None,
) -> None:
    """Draw a metric's mean curve for each setting, with a 95% band across seeds."""
    check_figures(paths := output or [Path("plot.png")])
    check_smooth(smooth)
    for name, limits in (("--xlim", xlim), ("--ylim", ylim)):
        if limits and not -math.inf < limits[0] < limits[1] < math.inf:
            raise BadParameter("LOW must be a number below HIGH", param_hint=name)
    if log_y and ylim and ylim[0] <= 0:
        raise BadParameter("with --log-y, LOW must be above 0", param_hint="--ylim")
    require_extra("matplotlib", "plot", "plot")
    from composable_logs.analysis.comparison import Comparison
    from composable_logs.analysis.curves import Shaping, curves_of
    from composable_logs.analysis.thinning import MOST_STRETCHES
    from composable_logs.figures import curves, page

    listing, metrics = select(roots, where, alias, pattern), listed(metric)
    listing.entries = named(listing.entries, only) if only else listing.entries
    labels = Labels(label, listing.entries, metrics)
    reader, tasks = reader_of(listing, source), panels or ()
    comparison = Comparison(
        reader, over or "seed", by or None, tasks=tasks, unfinished=unfinished, each=each
    )
    page.check_styles(len({sort_key(group.params, comparison.keys) for group in comparison.groups}))
    shaping = Shaping(
        statistic.value,
        band.value,
        smooth,
        bins,
        x is X.time,
        xlim or Shaping.window,
        MOST_STRETCHES if keep_spikes else None,
    )
    found = {name: curves_of(comparison, name, shaping) for name in metrics}
    every = [curve for own in found.values() for curve in own]
    for name, own in found.items():
        if log_y and any((curve.estimate.centre <= 0).any() for curve in own):
            warn(f"{name} has values of 0 or less, which --log-y cannot show")
    unit = _give_a_unit_of_time(every) if x is X.time else 1
    places, texts, count = _legend(every, comparison, labels)
    if each:
        texts = [text.removeprefix(f"{RUN}=").removesuffix(" (n=1)") for text in texts]
    centre = "Mean" if statistic is Statistic.mean else "IQM"
    by_task = {sort_key(curve.params, tasks): curve.params for curve in every}
    drawn = [
        curves.Panel(
            labels.heading(by_task[task], tasks),
            own[0].axis if xlabel is None else xlabel,
            labels.name(name) if ylabel is None else ylabel,
            {
                places[sort_key(curve.params, comparison.keys)]: curve
                for curve in own
                if sort_key(curve.params, tasks) == task
            },
        )
        for name, own in found.items()
        for task in sorted(by_task)
    ]
    with page.look():
        figure = curves.draw(
            drawn,
            texts,
            "" if each else f"{centre}{_BANDS[band]}{count}",
            columns=_in_a_row(list(by_task), len(metrics)),
            width=width,
            title=title,
            log_y=log_y,
            with_runs=runs,
            counts_steps=x is X.step,
            xlim=xlim and (xlim[0] / unit, xlim[1] / unit),
            ylim=ylim,
        )
        for path in paths:
            page.save(figure, path)
            tell(f"Wrote {path}")


def _in_a_row(tasks: Sequence[tuple[Any, ...]], metrics: int) -> int | None:
    """The panels in a row, if they form a grid: one for each value of the last `--panels`."""
    rows, columns = len({task[:-1] for task in tasks}), len({task[-1:] for task in tasks})
    is_a_grid = rows * columns == len(tasks) and rows * metrics > 1
    return columns if is_a_grid and 1 < columns <= _MOST_IN_A_ROW else None


def _legend(
    curves: Sequence["Curve"], comparison: "Comparison", labels: Labels
) -> tuple[dict[Any, int], list[str], str]:
    """Each setting's place, the labels, and what the title says of the number of runs.

    That number follows each label, unless there are labels of the user's and it is always the same.
    """
    counts: dict[Any, set[int]] = {}
    params = {}
    for curve in sorted(curves, key=lambda curve: sort_key(curve.params, comparison.shown_keys)):
        setting = sort_key(curve.params, comparison.keys)
        counts.setdefault(setting, set()).add(len(curve.runs))
        params[setting] = curve.params
    numbers = ["n=" + "-".join(map(str, sorted({min(n), max(n)}))) for n in counts.values()]
    texts = [labels.pairs(one, comparison.shown_keys) for one in params.values()]
    places = {setting: place for place, setting in enumerate(params)}
    if labels and len(set(numbers)) == 1:
        return places, texts, f", {numbers[0]}"
    return places, [f"{text} ({n})" for text, n in zip(texts, numbers, strict=True)], ""


def _give_a_unit_of_time(curves: Sequence["Curve"]) -> int:
    """Put the curves in hours, minutes or seconds. Returns the seconds in that unit."""
    longest = max(curve.steps.max() for curve in curves)
    seconds, unit = next((pair for pair in _TIME_UNITS if longest >= 3 * pair[0]), _TIME_UNITS[-1])
    for curve in curves:
        curve.steps, curve.axis = curve.steps / seconds, f"training time ({unit})"
    return seconds

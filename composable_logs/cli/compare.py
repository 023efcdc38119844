"""`compare` and `plot`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from composable_logs.cli.options import Form, Output, Roots, Source, Where, select
from composable_logs.cli.tables import Table, format_for, shown
from composable_logs.cli.terminal import tell, track
from composable_logs.core.errors import ConfigError, require_extra


class Value(StrEnum):
    last = "last"
    max = "max"
    min = "min"


class Statistic(StrEnum):
    mean = "mean"
    iqm = "iqm"


_Metric = Annotated[
    str, Option("--metric", "-m", help="A series, such as test/reward.", show_default=False)
]
_Over = Annotated[
    list[str] | None,
    Option(metavar="PARAM", help="What to average over. May be repeated.", show_default="seed"),
]
_By = Annotated[
    list[str] | None,
    Option(metavar="PARAM", help="Group by this only, not by all that vary. May be repeated."),
]
_Statistic = Annotated[
    Statistic,
    Option(
        help="The mean with Student's t, or the interquartile mean with a seeded bootstrap.",
        case_sensitive=False,
    ),
]
_Unfinished = Annotated[
    bool, Option("--unfinished", help="Count failed, interrupted and running runs too.")
]


def compare(
    metric: _Metric,
    roots: Roots = None,
    over: _Over = None,
    by: _By = None,
    where: Where = None,
    value: Annotated[
        Value, Option(help="Each run's last value, or its best.", case_sensitive=False)
    ] = Value.last,
    statistic: _Statistic = Statistic.mean,
    unfinished: _Unfinished = False,
    source: Source = None,
    form: Form = None,
    digits: Annotated[
        int, Option(min=1, max=17, metavar="N", help="Significant digits to show.")
    ] = 4,
    output: Output = None,
) -> None:
    """Compare runs on a metric: a row for each setting, with a 95% interval across seeds."""
    from composable_logs.analysis.sweep import LoadedSweep

    format_for(form, output)  # a slip in the file's name should not cost a long read
    summary = LoadedSweep(*select(roots, where), source, track).summary(
        metric,
        over or "seed",
        by=by or None,
        value=value.value,
        statistic=statistic.value,
        unfinished=unfinished,
    )
    titles = list(summary.columns)
    rows = [list(row) for row in zip(*(summary[title].tolist() for title in titles), strict=True)]
    for row in rows:
        # Too few runs leave a gap. A NaN that was logged is shown as one.
        known = {0: 0, 1: 1}.get(row[-5], 4)
        row[-4:] = [*row[-4:][:known], *[None] * (4 - known)]
    Table(titles, rows, titles[-4:], digits).write(form, output)


def plot(
    metric: _Metric,
    roots: Roots = None,
    output: Annotated[Path, Option("--output", "-o", help="A .png, .svg or .pdf file.")] = Path(
        "plot.png"
    ),
    over: _Over = None,
    by: _By = None,
    where: Where = None,
    statistic: _Statistic = Statistic.mean,
    unfinished: _Unfinished = False,
    source: Source = None,
    log_y: Annotated[bool, Option("--log-y", help="A logarithmic vertical axis.")] = False,
    title: Annotated[str, Option(help="A title above the axes.", show_default=False)] = "",
    xlabel: Annotated[str | None, Option(help="In place of the axis's name.")] = None,
    ylabel: Annotated[str | None, Option(help="In place of the metric's name.")] = None,
) -> None:
    """Draw a metric's mean curve for each setting, with a 95% band across seeds."""
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadParameter("it must end in .png, .svg or .pdf", param_hint="--output")
    require_extra("matplotlib", "plot", "plot")
    from composable_logs.analysis import figure
    from composable_logs.analysis.curves import curves_of
    from composable_logs.analysis.sweep import LoadedSweep

    sweep = LoadedSweep(*select(roots, where), source, track)
    groups, found = sweep._read(metric, over or "seed", by or None, unfinished)
    if len(groups) > len(figure.STYLES):
        raise ConfigError(
            f"{len(groups)} curves cannot be told apart, and {len(figure.STYLES)} is the most. "
            "Choose some with --where, or join them with --by"
        )
    curves = curves_of(groups, found, statistic.value)
    drawn = figure.draw(
        curves,
        [_label(curve.params, curve.n) for curve in curves],
        xlabel=curves[0].axis if xlabel is None else xlabel,
        ylabel=metric if ylabel is None else ylabel,
        legend_title=f"{'Mean' if statistic is Statistic.mean else 'IQM'}, 95% interval",
        title=title,
        log_y=log_y,
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    figure.save(drawn, output)
    tell(f"Wrote {output}")


def _label(params: dict[str, Any], n: int) -> str:
    texts = {key: shown(value) for key, value in params.items()}
    pairs = (f"{k}={v if len(v) <= 40 else f'{v[:18]}...{v[-19:]}'}" for k, v in texts.items())
    return f"{', '.join(pairs) or 'all runs'} (n={n})"

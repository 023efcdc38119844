"""The options of the commands that compare runs on a metric."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from composable_logs.core.errors import warn

_FIGURES = (".png", ".svg", ".pdf")


class Value(StrEnum):
    """Which of a run's values counts, for `--value`."""

    last = "last"
    max = "max"
    min = "min"


class Mode(StrEnum):
    """Whether high or low is best, for `--mode`."""

    max = "max"
    min = "min"


class Statistic(StrEnum):
    """The centre of a group's values, for `--statistic`."""

    mean = "mean"
    iqm = "iqm"


class Band(StrEnum):
    """What the shade around a curve shows, for `--band`."""

    ci = "ci"
    std = "std"
    sem = "sem"
    minmax = "minmax"
    iqr = "iqr"
    none = "none"


class X(StrEnum):
    """The horizontal axis, for `--x`."""

    step = "step"
    time = "time"


#: A list, so that `only_one` can refuse a second metric, which would else replace the first.
Metric = Annotated[
    list[str], Option("--metric", "-m", help="A series, such as test/reward.", show_default=False)
]
Metrics = Annotated[
    list[str],
    Option(
        "--metric", "-m", help="A series, such as test/reward. May be repeated.", show_default=False
    ),
]
Over = Annotated[
    list[str] | None,
    Option(metavar="PARAM", help="What to average over. May be repeated.", show_default="seed"),
]
By = Annotated[
    list[str] | None,
    Option(metavar="PARAM", help="Group by this only, not by all that vary. May be repeated."),
]
WhichValue = Annotated[
    Value, Option(help="Each run's last value, or its best.", case_sensitive=False)
]
Last = Annotated[
    int | None, Option(min=1, metavar="N", help="Each run's mean over its last N points.")
]
At = Annotated[
    float | None,
    Option(min=0, metavar="STEP", help="Take the runs as they stood at this step, such as 1e5."),
]
WhichMode = Annotated[
    Mode | None,
    Option(help="Whether high or low is best.", case_sensitive=False, show_default="max"),
]
WhichStatistic = Annotated[
    Statistic,
    Option(
        help="The mean with Student's t, or the interquartile mean with a seeded bootstrap.",
        case_sensitive=False,
    ),
]
WhichBand = Annotated[Band, Option(help="What the shade shows.", case_sensitive=False)]
Smooth = Annotated[
    float,
    Option(
        min=0,
        metavar="WEIGHT|N",
        help="Below 1, as TensorBoard's slider. From 2, the mean of the last N points.",
    ),
]
Axis = Annotated[X, Option("--x", help="Steps, or the time spent training.", case_sensitive=False)]
Unfinished = Annotated[
    bool, Option("--unfinished", help="Count failed, interrupted and running runs too.")
]
Digits = Annotated[int, Option(min=1, max=17, metavar="N", help="Significant digits to show.")]
Label = Annotated[
    list[str] | None,
    Option(
        metavar="OLD=NEW",
        help="What to call a param, a value or a metric, such as ppo=PPO. May be repeated.",
    ),
]
Title = Annotated[str, Option(help="A title above the figure.", show_default=False)]
Width = Annotated[
    float | None,
    Option(min=2, max=40, metavar="INCHES", help="The figure's width.", show_default="3.3, or 6.9"),
]


def only_one(metrics: Sequence[str]) -> str:
    if len(set(metrics)) > 1:
        raise BadParameter("this command takes one metric", param_hint="--metric")
    return metrics[0]


def mode_for(metric: str, mode: Mode | None, value: Value = Value.last) -> Mode:
    """With no `--mode`, high is best unless the lowest value was asked for."""
    from composable_logs.analysis.best import looks_like_a_loss

    if mode is None and value is Value.last and looks_like_a_loss(metric):
        warn(f"the highest {metric} counts as the best. If low is better, give --mode min")
    return mode or (Mode.min if value is Value.min else Mode.max)


def best_among(values: Sequence[float | None], mode: Mode | None) -> float | None:
    """The value to set in bold. None if it has no rival, or if there is no `mode`."""
    numbers = [value for value in values if value is not None and value == value]
    if mode is None or len(values) < 2:
        return None
    return (max if mode is Mode.max else min)(numbers, default=None)


def check_smooth(smooth: float) -> None:
    if not (smooth < 1 or smooth.is_integer()):
        raise BadParameter("it must be below 1, or a whole number", param_hint="--smooth")


def is_figure(path: Path) -> bool:
    return path.suffix.lower() in _FIGURES


def check_figures(paths: Sequence[Path]) -> None:
    if not all(map(is_figure, paths)):
        raise BadParameter("it must end in .png, .svg or .pdf", param_hint="--output")

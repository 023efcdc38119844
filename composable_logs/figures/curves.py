"""Curves with their bands, in panels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogFormatter, MaxNLocator

from composable_logs.analysis.curves import Curve
from composable_logs.figures import page

_SUFFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))


@dataclass
class Panel:
    """One pair of axes. Each curve is under the place of its label in the legend."""

    title: str
    xlabel: str
    ylabel: str
    curves: Mapping[int, Curve]


def draw(
    panels: Sequence[Panel],
    labels: Sequence[str],
    legend_title: str,
    *,
    columns: int | None = None,
    width: float | None = None,
    title: str = "",
    log_y: bool = False,
    with_runs: bool = False,
    counts_steps: bool = True,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
) -> Figure:
    """At most `len(page.STYLES)` labels. A label has the same colour in every panel."""
    columns = columns or _columns(len(panels), width)
    width = width or (page.COLUMN if columns <= 2 else page.PAGE)
    panel_width = width / columns
    panel_height = min(max(0.85 * panel_width, 1.1), 0.66 * width, 2.6)
    figure, grid = page.grid(len(panels), columns, width, panel_height)
    for place, (axes, panel) in enumerate(zip(grid, panels, strict=True)):
        for number, curve in panel.curves.items():
            _draw_curve(axes, curve, *page.STYLES[number], with_runs=with_runs)
        _set_scales(axes, panel_width, log_y=log_y, counts_steps=counts_steps)
        axes.set(**{key: pair for key, pair in (("xlim", xlim), ("ylim", ylim)) if pair})
        axes.set_title(page.fitted(panel.title, 0.75 * panel_width))
        # An axis is named once, unless its neighbour's is another.
        below = panels[place + columns] if place + columns < len(panels) else None
        if below is None or below.xlabel != panel.xlabel:
            axes.set_xlabel(page.fitted(panel.xlabel, 0.8 * panel_width))
        if place % columns == 0 or panels[place - 1].ylabel != panel.ylabel:
            axes.set_ylabel(page.fitted(panel.ylabel, 0.8 * panel_height))
    _align(grid)
    page.add_title(figure, title)
    page.add_legend(figure, labels, legend_title)
    return figure


def _columns(count: int, width: float | None) -> int:
    """Rows that are about equally full, of panels that are at least an inch and a bit wide."""
    most = 2 if width is None and count in (2, 4) else max(1, int((width or page.PAGE) / 1.3))
    return math.ceil(count / math.ceil(count / most))


def _align(grid: Sequence[Axes]) -> None:
    """Panels that cover about the same steps get the very same, and so the same ticks."""
    starts, ends = np.transpose([axes.get_xlim() for axes in grid])
    if (ends - starts).min() > 0.75 * (ends.max() - starts.min()):
        for axes in grid:
            axes.set_xlim(starts.min(), ends.max())


def _draw_curve(axes: Axes, curve: Curve, colour: str, dashes: str, *, with_runs: bool) -> None:
    steps, (centre, _, low, high) = curve.steps, curve.estimate
    marker = "o" if len(steps) == 1 else ""
    for run in curve.runs if with_runs else ():
        axes.plot(steps, run, color=colour, lw=0.4, alpha=0.4, marker=marker, ms=1.5, zorder=1.5)
    axes.plot(steps, centre, color=colour, ls=dashes, marker=marker, ms=3)
    if marker:
        axes.vlines(steps, low, high, color=colour, alpha=0.5)
    else:
        axes.fill_between(steps, low, high, color=colour, alpha=0.16, linewidth=0)


def _set_scales(axes: Axes, inches: float, *, log_y: bool, counts_steps: bool) -> None:
    ticks = max(3, min(6, int(2.5 * inches)))
    axes.xaxis.set_major_locator(MaxNLocator(ticks, integer=counts_steps, steps=[1, 2, 5, 10]))
    if counts_steps:
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: _short(x, axes.get_xlim())))
    if log_y:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{y:g}"))
        axes.yaxis.set_minor_formatter(_PlainLogFormatter(minor_thresholds=(1, 0.4)))
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid()


class _PlainLogFormatter(LogFormatter):
    """Labels the ticks that matplotlib would, without its mathematics."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def _short(step: float, limits: tuple[float, float]) -> str:
    """Such as 250k."""
    largest = np.abs(limits).max()
    unit, suffix = next((pair for pair in _SUFFIXES if largest >= 2 * pair[0]), (1, ""))
    return f"{step / unit:.10g}{suffix}" if step else "0"

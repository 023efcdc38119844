"""Estimates with their intervals, a bar each."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from composable_logs.figures import page

_ROW_INCHES = 0.17


class Bar(NamedTuple):
    """An estimate, and the number of the style to draw it in."""

    value: float
    low: float
    high: float
    style: int


def draw(
    panels: Mapping[str, Sequence[Bar]],
    labels: Sequence[str],
    xlabel: str,
    *,
    width: float | None = None,
    title: str = "",
    even_at: float | None = None,
) -> Figure:
    """Each panel, by its title, has a bar for each label. `even_at` gets a line."""
    width = width or page.COLUMN
    columns = min(len(panels), 4 if width > 5 else 2)
    texts = [page.fitted(label, 0.38 * width) for label in labels]
    lines = max(text.count("\n") for text in texts)
    height = len(labels) * (_ROW_INCHES + 0.11 * lines) + 0.55
    figure, grid = page.grid(len(panels), columns, width, height)
    for place, (axes, (name, bars)) in enumerate(zip(grid, panels.items(), strict=True)):
        for row, (value, low, high, style) in enumerate(bars):
            colour = page.STYLES[style % len(page.STYLES)][0]
            axes.barh(row, high - low, 0.6, low, color=colour, alpha=0.65, linewidth=0)
            axes.vlines(value, row - 0.3, row + 0.3, color="black", linewidth=1)
        if even_at is not None:
            axes.axvline(even_at, color="grey", linewidth=0.6, linestyle="--")
        axes.use_sticky_edges = False
        axes.margins(x=0.08)
        axes.set_ylim(len(bars) - 0.5, -0.5)
        axes.set_yticks(range(len(bars)), texts if place % columns == 0 else [""] * len(bars))
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(3 if columns > 1 else 5, steps=[1, 2, 5, 10]))
        axes.grid(axis="x")
        axes.set_axisbelow(True)
        axes.set_title(name)
    figure.supxlabel(page.fitted(xlabel, 0.85 * width), fontsize=8)
    page.add_title(figure, title)
    return figure

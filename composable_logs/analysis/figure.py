"""Curves with their bands, as a figure for a paper. Needs matplotlib."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from composable_logs.analysis.curves import Curve
from composable_logs.core.errors import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart, without the pale yellow.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
#: Neighbours differ in dashes as well as colour, so that a print in grey can be read too.
STYLES = [
    (_COLOURS[i], _DASHES[(i + turn) % len(_DASHES)])
    for turn, i in product(range(len(_DASHES)), range(len(_COLOURS)))
]


def draw(
    curves: Sequence[Curve],
    labels: Sequence[str],
    *,
    xlabel: str,
    ylabel: str,
    legend_title: str,
    title: str = "",
    log_y: bool = False,
) -> Figure:
    """At most `len(STYLES)` curves. Every text is shown as it is, never as mathematics."""
    figure = Figure(figsize=(5.2, 3.6))
    axes, lines = figure.subplots(), []
    for number, curve in enumerate(curves):
        (colour, dashes), (centre, _, low, high) = STYLES[number], curve.estimate
        lone = len(curve.steps) == 1
        lines += axes.plot(curve.steps, centre, color=colour, ls=dashes, marker="o" if lone else "")
        if lone:
            axes.vlines(curve.steps, low, high, color=colour, alpha=0.5)
        else:
            axes.fill_between(curve.steps, low, high, color=colour, alpha=0.18, linewidth=0)
    axes.set_yscale("log" if log_y else "linear")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(axis="x", scilimits=(0, 5), useMathText=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    # Beside the axes it hides no curve. The labels come later, or those with a "_" are dropped.
    legend = axes.legend(
        lines, ["."] * len(lines), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    legend.set_title(" ")
    legend.set_alignment("left")
    places = axes.xaxis.label, axes.yaxis.label, axes.title, legend.get_title(), *legend.get_texts()
    for place, text in zip(places, (xlabel, ylabel, title, legend_title, *labels), strict=True):
        place.set(text=printable(text), parse_math=False, usetex=False)
    return figure


def save(figure: Figure, path: Path) -> None:
    # Text stays text in an SVG, and publishers refuse the Type 3 fonts that a PDF gets otherwise.
    with rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}):
        figure.savefig(path, dpi=200, bbox_inches="tight")

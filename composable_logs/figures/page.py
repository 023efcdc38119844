"""What all figures share: their size, type and colours, the grid of panels, and the legend."""

import math
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import product
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from composable_logs.core.errors import ConfigError, printable

#: In inches: one column of a two-column paper, and both.
COLUMN, PAGE = 3.3, 6.9
MOST_PANELS = 120
# Okabe and Ito's colours, which colour-blind readers can tell apart, without the pale yellow.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
#: Neighbours differ in dashes as well as colour, so that a print in grey can be read too.
STYLES = [
    (_COLOURS[i], _DASHES[(i + turn) % len(_DASHES)])
    for turn, i in product(range(len(_DASHES)), range(len(_COLOURS)))
]
_LOOK: Any = {
    **dict.fromkeys(("font.size", "axes.titlesize", "axes.labelsize"), 8),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), 7),
    **dict.fromkeys(("legend.fontsize", "legend.title_fontsize"), 7),
    **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 0.6),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 2.5),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right"), False),
    "figure.titlesize": 9,
    "axes.titlepad": 4,
    "axes.labelpad": 2,
    "lines.linewidth": 1.2,
    "grid.linewidth": 0.4,
    "grid.alpha": 0.4,
    # Users' text is shown as it is, never as mathematics.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    # Text stays text in an SVG, and publishers refuse the Type 3 fonts that a PDF gets otherwise.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "savefig.bbox": "standard",
}
#: About how many characters of the legend's type fit in an inch.
_CHARACTERS_AN_INCH = 17


def look() -> AbstractContextManager[None]:
    """Figures are drawn and saved inside this."""
    return rc_context(_LOOK)


def check_styles(count: int) -> None:
    """Refuse more curves than there are styles."""
    if count > len(STYLES):
        raise ConfigError(
            f"{count} curves cannot be told apart, and {len(STYLES)} is the most. "
            "Choose some with --where, or join them with --by"
        )


def grid(count: int, columns: int, width: float, panel_height: float) -> tuple[Figure, list[Axes]]:
    if count > MOST_PANELS:
        raise ConfigError(f"{count} panels are too many, and {MOST_PANELS} is the most")
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(width, rows * panel_height), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def fitted(text: str, inches: float) -> str:
    """On as many lines as it needs."""
    return textwrap.fill(printable(text), max(8, int(inches * _CHARACTERS_AN_INCH)))


def add_title(figure: Figure, title: str) -> None:
    if title:
        text = figure.suptitle(fitted(title, 0.8 * figure.get_figwidth()))
        _make_room(figure, text.get_window_extent().height)


def add_legend(figure: Figure, labels: Sequence[str], title: str) -> None:
    """Below the panels, in as many columns as fit. The figure grows by its height."""
    lines = [Line2D([], [], color=colour, ls=dashes) for colour, dashes in STYLES[: len(labels)]]
    texts = [fitted(label, figure.get_figwidth() - 0.6) for label in labels]

    def legend_in(columns: int) -> Legend:
        # The labels come later, or those that start with a "_" are dropped.
        legend = figure.legend(
            lines,
            ["."] * len(lines),
            title=printable(title),
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            borderpad=0,
            columnspacing=1.2,
            handletextpad=0.5,
            labelspacing=0.3,
        )
        for place, text in zip(legend.get_texts(), texts, strict=True):
            place.set_text(text)
        return legend

    columns = min(len(labels), 7)
    while (legend := legend_in(columns)).get_window_extent().width > 0.97 * figure.bbox.width:
        if (columns := columns - 1) == 0:
            break
        legend.remove()
    _make_room(figure, legend.get_window_extent().height)


def _make_room(figure: Figure, pixels: float) -> None:
    figure.set_figheight(figure.get_figheight() + pixels / figure.dpi)


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=300)

"""A histogram's bins, as they are to be drawn."""

import numpy as np

from composable_logs.analysis.estimates import Floats
from composable_logs.core.media import Distribution

_BINS = 64


def even_bins(found: Distribution) -> tuple[Floats, Floats]:
    """The edges and the counts, in bins of one width.

    torch's bins widen away from 0, so as bars their counts would give a bell two peaks.
    """
    edges, counts = np.array(found.edges, float), np.array(found.counts, float)
    widths = np.diff(edges)
    if not counts.any() or np.allclose(widths, widths[0], rtol=1e-6, atol=0):
        return edges, counts
    if np.isfinite([found.min, found.max]).all():
        edges = edges.clip(found.min, found.max)
    if edges[0] == edges[-1]:
        return edges[[0, -1]], counts.sum(keepdims=True)
    even = np.linspace(edges[0], edges[-1], _BINS + 1)
    below = np.interp(even, edges, np.r_[0, counts.cumsum()])
    below[0] = 0  # a bin that the clipping has left no width holds values too
    return even, np.diff(below)

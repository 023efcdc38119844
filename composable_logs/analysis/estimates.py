"""The centre of some runs' values, with a 95% interval."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Statistic: TypeAlias = Literal["mean", "iqm"]
Floats: TypeAlias = NDArray[np.float64]

_RESAMPLES = 5000
TAILS = (0.025, 0.975)


class Estimate(NamedTuple):
    """For each column: the centre, the standard deviation, and the two ends of the interval."""

    centre: Floats
    std: Floats
    low: Floats
    high: Floats


def estimate_of(values: Sequence[float], statistic: Statistic, seed: int = 0) -> list[float]:
    """For one value a run: the four fields of an `Estimate`."""
    return [float(field[0]) for field in estimate(np.reshape(values, (-1, 1)), statistic, seed)]


def estimate(values: Floats, statistic: Statistic = "mean", seed: int = 0) -> Estimate:
    """For each column of a table that has a row a run. One run gives no spread, but NaN.

    The mean comes with Student's t, the interquartile mean with a percentile bootstrap.
    """
    n, unknown = len(values), np.full(values.shape[1], np.nan)
    if n < 2:
        return Estimate(values[0] if n else unknown, unknown, unknown, unknown)
    with np.errstate(invalid="ignore", over="ignore"):
        std = values.std(axis=0, ddof=1)
        if statistic == "mean":
            mean, reach = values.mean(axis=0), stdtrit(n - 1, TAILS[1]) * std / np.sqrt(n)
            return Estimate(mean, std, mean - reach, mean + reach)
        # Sorted positions in sorted values give sorted resamples, whatever order the runs are in.
        ordered, middle = np.sort(values, axis=0), slice(n // 4, n - n // 4)
        picks = np.sort(np.random.default_rng(seed).integers(n, size=(_RESAMPLES, n)))[:, middle]
        low, high = np.transpose([np.quantile(c[picks].mean(axis=1), TAILS) for c in ordered.T])
        # Sorting puts NaN last, where trimming would take it for a very high value.
        spoilt = np.where(np.isnan(values).any(axis=0), np.nan, 0.0)
        return Estimate(ordered[middle].mean(axis=0) + spoilt, std, low + spoilt, high + spoilt)

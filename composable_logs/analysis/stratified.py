"""Statistics across tasks, with 95% intervals from resampling the runs within each task.

They are those of Agarwal et al. (2021), "Deep Reinforcement Learning at the Edge of the Statistical
Precipice". A method's scores are an array for each task, and the arrays may differ in length.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from composable_logs.analysis.estimates import TAILS, Floats
from composable_logs.core.errors import ConfigError
from composable_logs.core.schema import checked

STATISTICS = ("mean", "median", "iqm", "optimality_gap")
MOST_RESAMPLES = 1_000_000
#: How many scores are resampled at a time.
_CHUNK = 1 << 18


class Interval(NamedTuple):
    """Values and their bounds. The bounds are NaN if no task has two runs."""

    value: Floats
    low: Floats
    high: Floats


def aggregates(scores: Sequence[Floats], resamples: int, seed: int) -> Interval:
    """In the order of `STATISTICS`. One NaN among the scores makes each of them NaN."""
    sizes = np.array([len(task) for task in scores])
    found = _bootstrap(scores, partial(_aggregates, sizes), resamples, seed)
    spoilt = np.nan if np.isnan(np.concatenate(scores)).any() else 0.0
    return Interval(*(part + spoilt for part in found))


def _aggregates(sizes: Floats, rows: Floats) -> Floats:
    means = np.add.reduceat(rows, (sizes.cumsum() - sizes).astype(int), axis=1) / sizes
    quarter = rows.shape[1] // 4
    middle = np.sort(rows, axis=1)[:, quarter : rows.shape[1] - quarter]
    gap = 1 - np.minimum(rows, 1).mean(axis=1)
    return np.column_stack([means.mean(axis=1), np.median(means, axis=1), middle.mean(axis=1), gap])


def profile(scores: Sequence[Floats], thresholds: Floats, resamples: int, seed: int) -> Interval:
    """The share of all runs that are above each threshold. A NaN is above none."""

    def shares(rows: Floats) -> Floats:
        return np.column_stack([(rows > threshold).mean(axis=1) for threshold in thresholds])

    return _bootstrap(scores, shares, resamples, seed)


def improvement(
    ours: Sequence[Floats], theirs: Sequence[Floats], resamples: int, seed: int
) -> Interval:
    """The chance that a run of ours beats one of theirs on a task. A tie counts half.

    Both have the same tasks in the same order. A NaN loses to every number.
    """
    rng, resamples = _generator(resamples, seed)
    value, drawn = 0.0, np.zeros(resamples)
    for pair in zip(ours, theirs, strict=True):
        one, other = (np.sort(np.where(np.isnan(task), -np.inf, task)) for task in pair)
        wins = (one[:, None] > other) + 0.5 * (one[:, None] == other)
        value += wins.mean() / len(ours)
        for part in np.array_split(drawn, 1 + resamples * max(wins.shape) // _CHUNK):
            # How often each run is drawn.
            left, right = (rng.multinomial(n, np.full(n, 1 / n), len(part)) for n in wins.shape)
            part += (left @ wins * right).sum(axis=1) / (wins.size * len(ours))
    return _interval(np.array([value]), drawn[:, None], [*ours, *theirs])


def _bootstrap(
    scores: Sequence[Floats], statistic: Callable[[Floats], Floats], resamples: int, seed: int
) -> Interval:
    """`statistic` takes a row of all scores for each resample, task after task."""
    rng, resamples = _generator(resamples, seed)
    # Sorted, so that the result does not depend on the order in which the runs were found.
    flat = np.concatenate([np.sort(task) for task in scores])
    sizes = np.array([len(task) for task in scores])
    starts, limits = (sizes.cumsum() - sizes).repeat(sizes), sizes.repeat(sizes)
    at_once, drawn = max(1, _CHUNK // len(flat)), []
    with np.errstate(invalid="ignore"):
        for done in range(0, resamples, at_once):
            chances = rng.random((min(at_once, resamples - done), len(flat)))
            drawn.append(statistic(flat[starts + (chances * limits).astype(np.intp)]))
        return _interval(statistic(flat[None])[0], np.concatenate(drawn), scores)


def _generator(resamples: int, seed: int) -> tuple[np.random.Generator, int]:
    """Also gives the number of resamples as a whole number, since `5e4` is none."""
    given = {"resamples": resamples, "bootstrap_seed": seed}
    resamples, seed = checked("", given, dict.fromkeys(given, int)).values()
    if not 1 <= resamples <= MOST_RESAMPLES:
        raise ConfigError(f"resamples must be 1 to {MOST_RESAMPLES:,}, not {resamples}")
    return np.random.default_rng(seed), resamples


def _interval(value: Floats, drawn: Floats, scores: Sequence[Floats]) -> Interval:
    if all(len(task) < 2 for task in scores):
        return Interval(value, np.full(len(value), np.nan), np.full(len(value), np.nan))
    return Interval(value, *np.quantile(drawn, TAILS, axis=0))

"""Telling that two directories are one run, written by two of Lightning's loggers."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from composable_logs.core.errors import LoggingError
from composable_logs.core.record import series_name
from composable_logs.core.series import Series
from composable_logs.external.run import ExternalRun

#: These are alike in any two fits.
_NO_EVIDENCE = ("epoch", "hp_metric")


def twins_among(runs: Sequence[ExternalRun]) -> Iterator[tuple[ExternalRun, ExternalRun]]:
    """Of runs with the same params: each `metrics.csv`, with the event files of the same points."""

    @cache
    def numbers(place: int) -> dict[str, Series]:
        try:
            found = runs[place].series(lambda name: name not in _NO_EVIDENCE)
        except (LoggingError, OSError):
            return {}  # reported when a metric is read
        return {series_name(s.scope, s.name): s for s in found if s.values.dtype == np.float64}

    events = [place for place, run in enumerate(runs) if [*run.sources] == ["tensorboard"]]
    for place, run in enumerate(runs):
        if [*run.sources] == ["csv"] and (run.path / "metrics.csv").is_file():
            twin = next((other for other in events if _agree(numbers(place), numbers(other))), None)
            if twin is not None:
                events.remove(twin)
                yield run, runs[twin]


def _agree(one: dict[str, Series], other: dict[str, Series]) -> bool:
    """As far as both go: a fit that was killed has flushed more of one file than of the other."""

    def alike(name: str) -> bool:
        size = min(len(one[name].steps), len(other[name].steps))
        with np.errstate(over="ignore"):
            a, b = (side[name].values[:size].astype(np.float32) for side in (one, other))
        same_steps = np.array_equal(one[name].steps[:size], other[name].steps[:size])
        return same_steps and np.array_equal(a, b, equal_nan=True)

    shared = one.keys() & other.keys()
    return bool(shared) and all(map(alike, shared))

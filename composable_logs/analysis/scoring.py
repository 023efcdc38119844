"""Making one number of a run's curve."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from composable_logs.core.errors import ConfigError
from composable_logs.core.schema import checked
from composable_logs.core.series import Series

Pick: TypeAlias = Literal["last", "max", "min"]
Mode: TypeAlias = Literal["max", "min"]


@dataclass(frozen=True)
class Scoring:
    """A run's last value, the mean of its `last` few, or its best; up to any step `at`."""

    value: Pick = "last"
    last: int | None = None
    at: int | None = None

    @classmethod
    def checked(cls, value: str, last: int | None = None, at: float | None = None) -> "Scoring":
        given = {"value": value, "last": last, "at": at}
        scoring = cls(**checked("", given, {"value": Pick, "last": int | None, "at": int | None}))
        if scoring.last == 0:
            raise ConfigError("last must be 1 or more")
        if scoring.last and scoring.value != "last":
            raise ConfigError(f"give either last or the value {scoring.value}, and not both")
        return scoring

    def covers(self, series: Series) -> bool:
        """Nothing is extrapolated."""
        return self.at is None or bool(series.steps.min() <= self.at <= series.steps.max())

    def points_in(self, series: Series) -> int:
        steps = np.unique(series.steps)
        return len(steps if self.at is None else steps[steps <= self.at])

    def of(self, series: Series) -> float:
        """By step, not in the order logged: a result may have been appended at an earlier one."""
        at = series.steps.max() if self.at is None else self.at
        if self.value != "last":  # it passes over NaN, as a run that diverged still had its best
            best = np.fmax if self.value == "max" else np.fmin
            return float(best.reduce(series.values[series.steps <= at]))
        steps, means = means_by_step(series.steps, series.values)
        with np.errstate(invalid="ignore"):
            if self.last or at in steps:
                return float(means[steps <= at][-(self.last or 1) :].mean())
        return float(np.interp(0, steps - at, means))


def means_by_step(
    steps: NDArray[Any], values: NDArray[np.float64]
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Each step once, in order. Several values at one step count as their mean."""
    if (steps[1:] > steps[:-1]).all():
        return steps, values
    distinct, places, counts = np.unique(steps, return_inverse=True, return_counts=True)
    return distinct, np.bincount(places, values) / counts

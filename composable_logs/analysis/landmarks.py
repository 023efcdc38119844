"""Where a run's checkpoints and resumes lie on one of its curves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from composable_logs.analysis.entry import Entry
from composable_logs.analysis.training_time import seconds_trained
from composable_logs.core.mark import Mark
from composable_logs.core.series import Series
from composable_logs.restore.lookup import with_a_checkpoint
from composable_logs.run.manifest import Manifest


class Landmark(NamedTuple):
    """A `checkpoint`, `resume` or `fork`, at a step or at so many seconds of training."""

    kind: str
    place: float
    epoch: int


def landmarks(entry: Entry, marks: Sequence[Mark], series: Series, by_time: bool) -> list[Landmark]:
    """`marks` are those that still count. A resume that a later one undid is left out."""
    assert entry.manifest is not None
    order = np.argsort(series.steps, kind="stable")
    steps = series.steps[order]
    seconds = seconds_trained(entry, series)[order] if by_time else None
    found = []
    for kind, mark in _events(entry.manifest, marks):
        place: float | None = _step_of(mark, series)
        if place is not None and seconds is not None:
            before = np.searchsorted(steps, place, "right")
            place = float(seconds[before - 1]) if before else None
        if place is not None and np.isfinite(place):
            found.append(Landmark(kind, place, mark.epoch))
    return found


def _events(run: Manifest, marks: Sequence[Mark]) -> Iterator[tuple[str, Mark]]:
    yield from (("checkpoint", mark) for mark in with_a_checkpoint(marks))
    counted = {mark.id: mark for mark in marks}
    for number, attempt in enumerate(run.attempts, 1):
        if attempt.get("restored"):
            mark = Mark.from_json(attempt["restored"])
            if number == 1 and run.parent:
                yield "fork", counted.get(mark.id, mark)
            elif mark.id in counted and not attempt.get("idle"):
                yield "resume", counted[mark.id]


def _step_of(mark: Mark, series: Series) -> int | None:
    """On an axis that a mark does not count, it is the last point logged before the mark."""
    if (step := mark.counter(series.axis)) is not None:
        return step
    before = np.flatnonzero(series.wall_times <= (mark.wall_time or 0))
    return int(series.steps[before[-1]]) if len(before) else None

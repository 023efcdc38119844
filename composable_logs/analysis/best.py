"""Each run's best value of a metric, and the checkpoint that goes with it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from composable_logs.analysis.entry import Entry
from composable_logs.analysis.reading import MetricReader, not_ignored
from composable_logs.analysis.scoring import Mode
from composable_logs.core.errors import LoggingError, few, warn
from composable_logs.core.mark import Mark
from composable_logs.core.series import Series
from composable_logs.readers.stored import StoredRun
from composable_logs.restore.lookup import intact, with_a_checkpoint

_LOWER_IS_BETTER = re.compile(
    r"(^|[^a-z])(loss|error|err|mse|rmse|mae|nll|perplexity|ppl|wer|regret)($|[^a-z])", re.I
)


class Best(NamedTuple):
    """A run's best point."""

    entry: Entry
    value: float
    step: int
    #: The checkpoint of this step, if one was saved and is still there.
    checkpoint: Path | None


def best_points(
    reader: MetricReader, metric: str, mode: Mode, *, with_checkpoint: bool = False
) -> list[Best]:
    """Best first. The earliest step wins a tie, and a run with nothing but NaN comes last."""
    sign, found, without = -1 if mode == "max" else 1, [], []
    for entry, series in reader.each(not_ignored(reader.listing.entries), metric):
        files = _checkpoints_by_step(entry, series)
        steps, values = series.steps, series.values
        if with_checkpoint:
            is_saved = np.isin(steps, list(files))
            steps, values = steps[is_saved], values[is_saved]
        if len(steps):
            place = np.lexsort((steps, sign * values))[0]
            step = int(steps[place])
            found.append(Best(entry, float(values[place]), step, files.get(step)))
        else:
            without.append(entry.name)
    if not found:
        raise LoggingError(f"no run has a checkpoint with a value of {metric}")
    if without:
        warn(f"{few(without)} have no checkpoint with a value of {metric}, and are left out")
    return sorted(found, key=lambda best: (np.isnan(best.value), sign * best.value))


def looks_like_a_loss(metric: str) -> bool:
    return bool(_LOWER_IS_BETTER.search(metric))


def _checkpoints_by_step(entry: Entry, series: Series) -> dict[int, Path]:
    if (run := entry.manifest) is None:
        return {}
    marks = StoredRun(entry.path, run).marks()
    files: dict[int, Path] = {}
    for step, mark in _scored(with_a_checkpoint(marks), series):
        mark, is_overwritten = intact(mark, marks, entry.path, run)
        if not is_overwritten and (file := mark.file(entry.path)) and file.exists():
            files.setdefault(step, file)
    return files


def _scored(marks: Sequence[Mark], series: Series) -> Iterator[tuple[int, Mark]]:
    """Each mark with the step that scores it, by the rule of `resume_epoch=best`.

    That is the last step which the mark includes. A mark that includes no new step has no score,
    unless it was made at that very step.
    """
    before = None
    for mark in marks:
        if (step := _last_step_in(mark, series)) is not None and (
            step != before or step == mark.counter(series.axis)
        ):
            yield step, mark
        before = step


def _last_step_in(mark: Mark, series: Series) -> int | None:
    steps = series.steps
    if (counter := mark.counter(series.axis)) is not None:
        included = steps[steps <= counter]
        return int(included.max()) if len(included) else None
    # The mark does not say. A loop may evaluate just before it saves, or just after.
    is_earlier = series.wall_times <= mark.wall_time
    near = [*steps[is_earlier][-1:], *steps[~is_earlier][:1]]
    at_a_counter = [step for step in near if step in mark.counters and step]
    return next(map(int, [*at_a_counter, *steps[is_earlier][-1:]]), None)

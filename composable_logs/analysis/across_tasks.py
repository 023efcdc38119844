"""Methods compared across tasks: their normalised scores, and the tables that come of them."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from composable_logs.analysis import stratified
from composable_logs.analysis.best import looks_like_a_loss
from composable_logs.analysis.comparison import Comparison, Score
from composable_logs.analysis.entry import listed, picker, sortable
from composable_logs.analysis.estimates import Floats
from composable_logs.analysis.normalizing import Ranges, task_name
from composable_logs.analysis.scoring import Scoring
from composable_logs.core.errors import ConfigError, few, warn

RESAMPLES, PROFILE_RESAMPLES, THRESHOLDS = 50_000, 2_000, 101
MOST_THRESHOLDS = 1001


@dataclass
class Method:
    """A group of runs across tasks."""

    params: dict[str, Any]
    #: For messages.
    name: str
    runs: dict[str, list[Score]] = field(default_factory=dict)

    def scores(self, tasks: Sequence[str] | None = None) -> list[Floats]:
        names = sorted(self.runs) if tasks is None else tasks
        return [np.array([score.value for score in self.runs[task]]) for task in names]


class Result(NamedTuple):
    """A row of a table: a method, what was found out about it, and the interval."""

    method: Method
    #: A statistic's name, a threshold, or the other method of a pair.
    of: Any
    value: float
    low: float
    high: float


def methods_of(
    comparison: Comparison, metric: str, scoring: Scoring, ranges: Ranges | None
) -> list[Method]:
    """Those that have a score, normalised if there are `ranges`."""
    methods: dict[Any, Method] = {}
    for group, scores in zip(comparison.groups, comparison.scores(metric, scoring), strict=True):
        if scores:
            params = {key: group.params[key] for key in comparison.keys}
            name = ", ".join(f"{key}={params[key]}" for key in comparison.shown_keys) or "the sweep"
            task = task_name([group.params[key] for key in comparison.tasks])
            low, high = ranges.of(task) if ranges else (0.0, 1.0)
            runs = methods.setdefault(sortable(params), Method(params, name)).runs.setdefault(
                task, []
            )
            runs += (Score(entry, (value - low) / (high - low)) for entry, value in scores)
    found = list(methods.values())
    tasks = {task_name([g.params[key] for key in comparison.tasks]) for g in comparison.groups}
    for method in found:
        if missing := sorted(tasks - method.runs.keys()):
            warn(f"{method.name} has no run of the task {few(missing)}, and is judged without it")
        _warn_of_missing_seeds(method, listed(comparison.over))
        _warn_of_different_code(method)
    scored = sorted({task for method in found for task in method.runs})
    _warn_of_direction(metric, scoring, scored, ranges)
    if ranges is None and len(scored) > 1:
        _warn_of_raw_scores(found)
    return found


def aggregates(methods: Sequence[Method], resamples: int, seed: int) -> list[Result]:
    return [
        Result(method, statistic, *map(float, figures))
        for method in methods
        for statistic, *figures in zip(
            stratified.STATISTICS,
            *stratified.aggregates(method.scores(), resamples, seed),
            strict=True,
        )
    ]


def improvements(methods: Sequence[Method], resamples: int, seed: int) -> list[Result]:
    """Each pair in both orders, on the tasks that both have."""
    if len(methods) < 2:
        raise ConfigError("the runs are all of one group, and an improvement needs two")
    found = []
    for one, other in combinations(methods, 2):
        if not (tasks := sorted(one.runs.keys() & other.runs.keys())):
            warn(f"{one.name} and {other.name} have no task in common")
            continue
        interval = stratified.improvement(one.scores(tasks), other.scores(tasks), resamples, seed)
        value, low, high = (float(part[0]) for part in interval)
        found.append(Result(one, other, value, low, high))
        found.append(Result(other, one, 1 - value, 1 - high, 1 - low))
    if not found:
        raise ConfigError("no two groups have a task in common. An alias can join two names of one")
    places = {id(method): place for place, method in enumerate(methods)}
    return sorted(found, key=lambda result: (places[id(result.method)], places[id(result.of)]))


def profiles(
    methods: Sequence[Method], thresholds: int | Sequence[float], resamples: int, seed: int
) -> list[Result]:
    """A number of thresholds is spread from 0, or the lowest score if less, to the highest."""
    count = thresholds if isinstance(thresholds, int) else len(thresholds)
    if not 1 <= count <= MOST_THRESHOLDS:
        raise ConfigError(f"there must be 1 to {MOST_THRESHOLDS:,} thresholds, not {count}")
    if isinstance(thresholds, int):
        scores = np.concatenate([task for method in methods for task in method.scores()])
        scores = scores[np.isfinite(scores)]
        thresholds = np.linspace(scores.min(initial=0), scores.max(initial=0), thresholds).tolist()
    return [
        Result(method, *map(float, figures))
        for method in methods
        for figures in zip(
            thresholds,
            *stratified.profile(method.scores(), np.array(thresholds), resamples, seed),
            strict=True,
        )
    ]


def _warn_of_missing_seeds(method: Method, over: Sequence[str]) -> None:
    """Tasks may have seeds of their own, so only one with fewer runs than another lacks any."""
    most = max(method.runs.values(), key=len)
    seeds, short = picker(over), []
    for task, runs in method.runs.items():
        if len(runs) < len(most):
            held = {seeds(score.entry) for score in runs}
            lacking = [s.entry.params for s in most if seeds(s.entry) not in held]
            names = listed([task_name([params.get(key) for key in over]) for params in lacking])
            is_known = len(names) == len(most) - len(runs)
            which = f", without {'/'.join(over)} {few(names)}" if is_known else ""
            short.append(f"{task} ({len(runs)}{which})")
    if short:
        warn(
            f"{method.name} has {len(most)} runs of some tasks, and fewer of {few(short)}. Those "
            "weigh less in its IQM, optimality gap and profile"
        )


def _warn_of_different_code(method: Method) -> None:
    runs = (score.entry.manifest for scores in method.runs.values() for score in scores)
    attempts = [a for run in runs if run for a in run.attempts if not a.get("idle")]
    commits = sorted({a["git_commit"][:10] for a in attempts if a.get("git_commit")})
    if len(commits) > 1:
        warn(f"the runs of {method.name} were made by different code: the commits {few(commits)}")
    elif len({a.get("diff_digest") for a in attempts if a.get("git_dirty") is not None}) > 1:
        warn(f"the runs of {method.name} were made by different code: uncommitted changes differ")


def _warn_of_direction(
    metric: str, scoring: Scoring, tasks: Sequence[str], ranges: Ranges | None
) -> None:
    """A high score is good, so a loss has to be turned round by its range."""
    rising = [task for task in tasks if not ranges or operator.lt(*ranges.of(task))]
    if rising and (looks_like_a_loss(metric) or scoring.value == "min"):
        warn(
            f"a high {metric} counts as good on {few(rising)}. If low is better, give each task's "
            "worse score first in `normalize`"
        )
    elif rising and (falling := [task for task in tasks if task not in rising]):
        warn(
            f"by `normalize`, a low {metric} is good on {few(falling)}, and a high one on the rest"
        )


def _warn_of_raw_scores(methods: Sequence[Method]) -> None:
    """Accuracies and success rates need no normalising, but returns do."""
    values = np.abs(np.concatenate([task for method in methods for task in method.scores()]))
    if np.median(values) > 5:
        warn(
            "the scores are not normalised, so the tasks with the largest numbers decide, and the "
            "optimality gap is to a score of 1. Give each task's low and high score as `normalize`"
        )

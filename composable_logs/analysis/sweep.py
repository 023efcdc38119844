"""Many runs, read back and compared."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from composable_logs.analysis import across_tasks
from composable_logs.analysis.across_tasks import PROFILE_RESAMPLES, RESAMPLES, THRESHOLDS, Method
from composable_logs.analysis.aliases import Aliases
from composable_logs.analysis.best import best_points
from composable_logs.analysis.comparison import Comparison
from composable_logs.analysis.entry import listed, varying
from composable_logs.analysis.estimates import Statistic, estimate_of
from composable_logs.analysis.folding import folded
from composable_logs.analysis.frames import param_columns, repeated, results_frame
from composable_logs.analysis.groups import SEED
from composable_logs.analysis.index import scan
from composable_logs.analysis.normalizing import Normalize, Ranges
from composable_logs.analysis.pooling import warn_of_pooled_tasks
from composable_logs.analysis.reading import MetricReader
from composable_logs.analysis.run import loaded, long_frame
from composable_logs.analysis.scoring import Mode, Pick, Scoring
from composable_logs.bucket.copies import shown_as
from composable_logs.bucket.stand_ins import whereabouts
from composable_logs.core.errors import ConfigError, LoggingError
from composable_logs.core.options import PathText
from composable_logs.core.schema import checked

Keys = str | Sequence[str]


class LoadedSweep:
    """The runs that `load_sweep` has found, and DataFrames that list and compare them.

    The list of runs is fixed when it is loaded, and points are read when they are asked for.
    `damaged` maps the name of each run that could not be read so far to its error. A param whose
    key is the title of another column goes under `params.<key>`.
    """

    def __init__(self, reader: MetricReader) -> None:
        #: What is wrong with each run that could not be read so far, by its name.
        self.damaged = reader.listing.damaged
        self._entries = reader.listing.entries
        self._reader = reader

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row a run: `run`, `status`, `last_step`, the params that vary, and `path`.

        Each config group has a column too, and so have `tags` if any run has one.
        """
        entries, keys = self._entries, varying(self._entries)
        head: dict[str, Any] = {
            "run": [entry.name for entry in entries],
            "status": [entry.status for entry in entries],
            "last_step": pd.array([entry.last_step for entry in entries], dtype="Int64"),
        }
        if any(entry.tags for entry in entries) and "tags" not in keys:
            head["tags"] = [entry.tags for entry in entries]
        # A config group has its column even if all runs chose the same.
        keys += sorted({key for entry in entries for key in entry.choices}.difference(keys))
        params = param_columns([entry.params for entry in entries], keys, [*head, "path"])
        return pd.DataFrame({**head, **params, "path": [str(entry.path) for entry in entries]})

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Every number of every run: `run`, a run's own columns, then the params that vary.

        This holds all points in memory, which `series` and `summary` do not.
        """
        reader, frames, sizes = self._reader, [long_frame([])], []
        for entry in self._entries:
            try:
                run = loaded(entry, reader.source_for(entry), reader.listing.aliases)
                frames.append(run.metrics)
                sizes.append(len(frames[-1]))
            except (LoggingError, OSError) as error:
                reader.listing.report_damage(entry.name, error)
                sizes.append(0)
        frame = pd.concat([one for one in frames if len(one)] or frames[:1], ignore_index=True)
        if "rank" in frame:
            frame["rank"] = frame["rank"].fillna(0).astype(np.int64)
        frame.insert(0, "run", np.array([e.name for e in self._entries], object).repeat(sizes))
        rows = [entry.params for entry in self._entries]
        params = param_columns(rows, varying(self._entries), [*frame.columns, "rank"])
        cells = {title: column.to_numpy().repeat(sizes) for title, column in params.items()}
        return pd.concat([frame, pd.DataFrame(cells, index=frame.index)], axis=1)

    def series(self, metric: str) -> pd.DataFrame:
        """One `metric`, such as `"test/reward"`, of every run that has it, with a row a point.

        The columns are `run`, `step`, `wall_time`, `value`, and the params that tell the runs
        apart. No other metric is held in memory.
        """
        entries, sizes = [], []
        parts: dict[str, list[Any]] = {"step": [], "wall_time": [], "value": []}
        for entry, series in self._reader.each(self._entries, metric):
            entries.append(entry)
            sizes.append(len(series.steps))
            for pieces, piece in zip(parts.values(), series[3:], strict=True):
                pieces.append(piece.copy())  # or it may keep other metrics' columns alive
        columns = {"run": repeated(pd.Series([entry.name for entry in entries]), sizes)}
        columns |= {title: np.concatenate(parts.pop(title)) for title in list(parts)}
        keys = folded(self._entries, varying(self._entries))
        params = param_columns([entry.params for entry in entries], keys, list(columns))
        columns |= {title: repeated(column, sizes) for title, column in params.items()}
        return pd.DataFrame(columns, copy=False)

    def summary(
        self,
        metric: str,
        over: Keys = SEED,
        *,
        by: Keys | None = None,
        value: Pick = "last",
        last: int | None = None,
        at: int | None = None,
        statistic: Statistic = "mean",
        unfinished: bool = False,
        bootstrap_seed: int = 0,
    ) -> pd.DataFrame:
        """Compare settings on a `metric`, with a row for each group of repeated runs.

        Runs are repeats if they differ only in the params `over`; or, if `by` is given, if they
        agree in those. Each run counts with its `value`, which is `"last"`, `"max"` or `"min"`, or
        with the mean of its `last` so many points. Only steps up to `at` are looked at.

        The columns are the group's params, `n`, `mean`, `std`, and the 95% interval `ci_low` and
        `ci_high` by Student's t. With `statistic="iqm"`, `iqm` takes the place of `mean`, and the
        interval is a bootstrap from `bootstrap_seed`.

        A warning counts the runs that are left out: the damaged, those tagged `ignore`, those
        without the metric and, unless `unfinished` is true, those that have not finished.
        """
        scoring = Scoring.checked(value, last, at)
        statistic = checked("", {"statistic": statistic}, {"statistic": Statistic})["statistic"]
        comparison = Comparison(self._reader, over, by, unfinished=unfinished)
        warn_of_pooled_tasks(comparison.groups, is_iqm=statistic == "iqm")
        values = [[score.value for score in group] for group in comparison.scores(metric, scoring)]
        results = [estimate_of(own, statistic, bootstrap_seed) for own in values]
        names = statistic, "std", "ci_low", "ci_high"
        figures = dict(zip(names, np.transpose(results), strict=True))
        rows = [group.params for group in comparison.groups]
        params = param_columns(rows, comparison.keys, ["n", *names])
        return pd.DataFrame({**params, "n": list(map(len, values)), **figures})

    def best(
        self, metric: str, mode: Mode = "max", *, with_checkpoint: bool = False
    ) -> pd.DataFrame:
        """Each run's best value of a `metric`: its highest, or with `mode="min"` its lowest.

        There is a row a run, best first: `run`, `value`, `step`, the params that vary, `path` and
        `checkpoint`. The checkpoint is that of the best step, or None if none was saved there or
        it is not kept. With `with_checkpoint`, only the steps that have one count.
        """
        mode = checked("", {"mode": mode}, {"mode": Mode})["mode"]
        found = best_points(self._reader, metric, mode, with_checkpoint=with_checkpoint)
        head = {
            "run": [best.entry.name for best in found],
            "value": [best.value for best in found],
            "step": [best.step for best in found],
        }
        tail = {
            "path": [shown_as(best.entry.path) for best in found],
            "checkpoint": pd.Series([whereabouts(b.checkpoint) for b in found], dtype=object),
        }
        rows = [best.entry.params for best in found]
        params = param_columns(rows, varying(self._entries), [*head, *tail])
        return pd.DataFrame({**head, **params, **tail})

    def aggregate(
        self,
        metric: str,
        tasks: Keys,
        normalize: Normalize | None = None,
        *,
        resamples: int = RESAMPLES,
        bootstrap_seed: int = 0,
        **options: Any,
    ) -> pd.DataFrame:
        """Each method's `mean`, `median`, `iqm` and `optimality_gap` of a `metric` across tasks.

        `tasks` is the param, or the params, that name a task, such as `"env"`. `normalize` maps
        each task to its low and high score, or is a CSV or YAML file that does. The `options` are
        `summary`'s `over`, `by`, `value`, `last`, `at` and `unfinished`.

        The columns are the method's params, `statistic`, `value`, and the 95% interval `ci_low` and
        `ci_high`. That comes from `resamples` draws within each task, seeded by `bootstrap_seed`.
        """
        methods = self._methods(metric, tasks, normalize, **options)
        results = across_tasks.aggregates(methods, resamples, bootstrap_seed)
        return results_frame(results, list(methods[0].params), "statistic")

    def improvement(
        self,
        metric: str,
        tasks: Keys,
        normalize: Normalize | None = None,
        *,
        resamples: int = RESAMPLES,
        bootstrap_seed: int = 0,
        **options: Any,
    ) -> pd.DataFrame:
        """For each pair of methods, the probability that a run of the first beats one of the other.

        The arguments are those of `aggregate`. A pair comes in both orders, and is compared on the
        tasks that both have. The columns are the params, `other.<param>`, `value`, `ci_low` and
        `ci_high`.
        """
        methods = self._methods(metric, tasks, normalize, **options)
        results = across_tasks.improvements(methods, resamples, bootstrap_seed)
        return results_frame(results, list(methods[0].params), None)

    def profile(
        self,
        metric: str,
        tasks: Keys,
        normalize: Normalize | None = None,
        *,
        thresholds: int | Sequence[float] = THRESHOLDS,
        resamples: int = PROFILE_RESAMPLES,
        bootstrap_seed: int = 0,
        **options: Any,
    ) -> pd.DataFrame:
        """For each method and threshold, the share of its runs that score above the threshold.

        `thresholds` is a list of scores, or how many to spread evenly from 0, or a lower score, to
        the highest. The other arguments are those of `aggregate`. The columns are the params,
        `threshold`, `value`, `ci_low` and `ci_high`.
        """
        methods = self._methods(metric, tasks, normalize, **options)
        results = across_tasks.profiles(methods, thresholds, resamples, bootstrap_seed)
        return results_frame(results, list(methods[0].params), "threshold")

    def _methods(
        self,
        metric: str,
        tasks: Keys,
        normalize: Normalize | None,
        *,
        over: Keys = SEED,
        by: Keys | None = None,
        value: Pick = "last",
        last: int | None = None,
        at: int | None = None,
        unfinished: bool = False,
    ) -> list[Method]:
        if not listed(tasks):
            raise ConfigError("tasks must name a param, such as env")
        scoring = Scoring.checked(value, last, at)
        ranges = None if normalize is None else Ranges(normalize, self._reader.listing.aliases)
        comparison = Comparison(self._reader, over, by, tasks=tasks, unfinished=unfinished)
        return across_tasks.methods_of(comparison, metric, scoring, ranges)

    def __repr__(self) -> str:
        return f"<sweep of {len(self._entries)} runs>"


def load_sweep(
    root: PathText | Sequence[PathText],
    source: str | None = None,
    *,
    aliases: Mapping[str, str] | None = None,
    pattern: Keys | None = None,
) -> LoadedSweep:
    """Find the runs under `root`, at any depth, and return them as a `LoadedSweep`.

    `root` is a directory, an address in a bucket or another tool's CSV file, or a list of these.
    Runs may still be being written. Other tools' runs are found too, and a damaged run is left out
    with a warning. If there is no run, it raises `LoggingError`.

    `source` names the backend whose own files are read, in place of the journal. `aliases` maps old
    names of metrics, params and their values to new ones. `pattern`, such as `"{algo}/{seed}"`,
    takes the params of other tools' runs from the end of their paths.
    """
    roots = [root] if isinstance(root, str | os.PathLike) else root
    return LoadedSweep(MetricReader(scan(roots, Aliases(aliases), pattern), source))

"""Many runs, read back and compared."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from composable_logs.analysis.estimates import Statistic, estimate
from composable_logs.analysis.groups import SEED, Group, grouped, warn_of_repeats
from composable_logs.analysis.index import Entry, Track, report_damage, scan, titles, varying
from composable_logs.analysis.reading import few, not_ignored, read_metric
from composable_logs.analysis.run import LoadedRun, long_frame
from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.options import PathText
from composable_logs.core.schema import checked
from composable_logs.core.series import Series

Pick = Literal["last", "max", "min"]


class LoadedSweep:
    """Runs as they stood when they were listed. Their points are read when they are asked for.

    A param whose key is the title of another column goes under `params.<key>`.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        damaged: dict[str, str],
        source: str | None = None,
        track: Track = iter,
    ) -> None:
        if not entries:
            raise LoggingError("none of the runs can be read")
        #: What is wrong with each run that could not be read so far, by its name.
        self.damaged = damaged
        self._entries = entries
        self._source = source
        self._track = track

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row a run: `run`, `status`, `last_step`, the params that vary, and `path`."""
        entries = self._entries
        head: dict[str, Any] = {
            "run": [entry.name for entry in entries],
            "status": [entry.status for entry in entries],
            "last_step": pd.array([entry.last_step for entry in entries], dtype="Int64"),
        }
        if any(entry.tags for entry in entries) and "tags" not in varying(entries):
            head["tags"] = [entry.tags for entry in entries]
        params = _columns([entry.params for entry in entries], varying(entries), [*head, "path"])
        return pd.DataFrame({**head, **params, "path": [str(entry.path) for entry in entries]})

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Every number of every run: `run`, a run's own columns, then the params that vary.

        This holds all points in memory, which `summary` does not.
        """
        frames, sizes = [long_frame([])], []
        for entry in self._track(self._entries):
            try:
                frames.append(LoadedRun(entry.path, self._source).metrics)
                sizes.append(len(frames[-1]))
            except (LoggingError, OSError) as error:
                report_damage(self.damaged, entry.name, error)
                sizes.append(0)
        frame = pd.concat([one for one in frames if len(one)] or frames[:1], ignore_index=True)
        if "rank" in frame:
            frame["rank"] = frame["rank"].fillna(0).astype(np.int64)
        frame.insert(0, "run", np.array([e.name for e in self._entries], object).repeat(sizes))
        rows = [entry.params for entry in self._entries]
        params = _columns(rows, varying(self._entries), [*frame.columns, "rank"])
        repeated = {title: column.to_numpy().repeat(sizes) for title, column in params.items()}
        return pd.concat([frame, pd.DataFrame(repeated, index=frame.index)], axis=1)

    def summary(
        self,
        metric: str,
        over: str | Sequence[str] = SEED,
        *,
        by: str | Sequence[str] | None = None,
        value: Pick = "last",
        statistic: Statistic = "mean",
        unfinished: bool = False,
        bootstrap_seed: int = 0,
    ) -> pd.DataFrame:
        """A row for each combination of the params that vary besides `over`, or of those in `by`.

        The columns are those params, `n`, `mean`, `std`, `ci_low` and `ci_high`: Student's t at
        95% over each run's `value`. With `statistic="iqm"`, `iqm` takes the place of `mean`, and
        the interval is a seeded bootstrap. A warning counts the runs that are left out: the
        damaged, the ignored, those without the metric and, unless asked for, the unfinished.
        """
        given = {"value": value, "statistic": statistic}
        value, statistic = checked("", given, {"value": Pick, "statistic": Statistic}).values()
        groups, found = self._read(metric, over, by, unfinished)
        values: list[list[float]] = [[] for _ in groups]
        spoilt = []
        for number, entry, series in found:
            values[number].append(picked := _picked(series, value))
            if not np.isfinite(picked):
                spoilt.append(entry.name)
        if spoilt:
            warn(f"the {value} {metric} is NaN or infinite, and counts as such, in {few(spoilt)}")
        results = [estimate(np.reshape(v, (-1, 1)), statistic, bootstrap_seed) for v in values]
        names = statistic, "std", "ci_low", "ci_high"
        figures = dict(zip(names, np.array(results)[:, :, 0].T, strict=True))
        params = _columns([group.params for group in groups], list(groups[0].params), ["n", *names])
        return pd.DataFrame({**params, "n": list(map(len, values)), **figures})

    def _read(
        self,
        metric: str,
        over: str | Sequence[str],
        by: str | Sequence[str] | None,
        unfinished: bool,
    ) -> tuple[list[Group], Iterator[tuple[int, Entry, Series]]]:
        entries = not_ignored(self._entries)
        groups = grouped(entries, over, by)
        warn_of_repeats([e for e in entries if unfinished or e.status == "finished"], over)
        return groups, read_metric(
            groups,
            metric,
            unfinished=unfinished,
            source=self._source,
            damaged=self.damaged,
            track=self._track,
        )

    def __repr__(self) -> str:
        return f"<sweep of {len(self._entries)} runs>"


def _picked(series: Series, which: Pick) -> float:
    """The best value passes over NaN, as a run that has diverged still had its best."""
    values = series.values
    if which == "last":  # by step, since a result may have been appended at an earlier one
        return float(values[series.steps == series.steps.max()].mean())
    return float((np.fmax if which == "max" else np.fmin).reduce(values))


def _columns(
    rows: Sequence[Mapping[str, Any]], keys: Sequence[str], taken: Sequence[str]
) -> dict[str, "pd.Series[Any]"]:
    columns = {}
    for key, title in titles(keys, taken).items():
        cells = [row.get(key) for row in rows]
        # Left to itself, pandas turns whole numbers with a gap into floats.
        columns[title] = pd.Series(cells, dtype=object if None in cells else None)
    return columns


def load_sweep(root: PathText | Sequence[PathText], source: str | None = None) -> LoadedSweep:
    """Open the runs at any depth under a directory, or several. They may still be being written.

    A damaged run is left out with a warning. `source` names the child to read, as in `load_run`.
    """
    roots = [root] if isinstance(root, str | os.PathLike) else root
    return LoadedSweep(*scan(roots), source)

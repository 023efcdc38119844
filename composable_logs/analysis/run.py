"""One run, read back."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from composable_logs.analysis.aliases import Aliases
from composable_logs.analysis.entry import Entry
from composable_logs.analysis.provenance import provenance_of
from composable_logs.bucket.copies import Depth, deepen, shown_as
from composable_logs.bucket.trees import fetched
from composable_logs.core.backend import Status
from composable_logs.core.errors import LoggingError
from composable_logs.core.options import PathText
from composable_logs.core.series import Series, to_series
from composable_logs.external.finding import only_run_at
from composable_logs.external.params import describe
from composable_logs.external.patterns import Patterns
from composable_logs.external.run import ExternalRun
from composable_logs.journal.history import DIR_NAME
from composable_logs.journal.samples import sample_files
from composable_logs.readers.stored import StoredRun
from composable_logs.run.manifest import FILE_NAME, Manifest, run_dirs
from composable_logs.run.ranks import ranks_in
from composable_logs.run.tags import Tags

_OF_A_PARENT = ("id", "name", "path", "epoch", "env_step", "gradient_step", "step")


class LoadedRun:
    """A run's params, status and points."""

    def __init__(
        self, path: Path, source: str | None, aliases: Aliases, attempt: int | None = None
    ) -> None:
        #: The run's directory. For a run in a bucket, that of its local copy.
        self.path, self._aliases = path, aliases
        deepen(path, Depth.MEDIA)
        #: None for the directory of a backend that worked alone.
        run = Manifest.read(path) if (path / FILE_NAME).is_file() else None
        #: The run's params, with secrets masked.
        self.params: dict[str, Any] = run.params if run else {}
        #: `running`, `finished`, `failed` or `interrupted`.
        self.status: Status = run.true_status(path) if run else "finished"
        if attempt is not None:
            attempts = run.attempts if run else []
            if type(attempt) is not int or not 1 <= attempt <= len(attempts):
                raise LoggingError(f"{path} has attempts 1 to {len(attempts)}, not {attempt!r}")
            self.status = run.attempt_status(attempt, path) if run else self.status
        self._run, self._attempt = run, attempt
        #: For a fork: its parent's `id`, `name` and `path`, and the checkpoint's counters.
        self.parent = {k: run.parent.get(k) for k in _OF_A_PARENT} if run and run.parent else None
        ranks = [0, *(ranks_in(path) if run else ())]
        self._ranks = {rank: StoredRun(path, run, rank, attempt) for rank in ranks}
        first = self._ranks[0]
        if run is None and not first.sources:
            inside = next(run_dirs(path, deep=True), None)
            hint = (
                f". It holds runs, such as {shown_as(inside)}; load_sweep reads them all"
                if inside
                else ""
            )
            raise LoggingError(
                f"{path} is not a run: it has no {FILE_NAME} and no backend's files{hint}"
            )
        self._own_files = source is not None
        #: The name of the child whose records are read; None if no child stored anything.
        self.source = first.default_source() if source is None else first.named(source)
        self._media_source = self.source if source else first.default_source(with_images=True)

    @cached_property
    def tags(self) -> list[str]:
        """The run's tags, from its config and from `composable-logs tag`."""
        return Tags.read(self.path).tags

    @cached_property
    def note(self) -> str | None:
        """The run's note; None if it has none."""
        return Tags.read(self.path).note

    @property
    def error(self) -> str | None:
        """The traceback of a run that failed with an exception; else None."""
        if self._run is None or self.status != "failed":
            return None
        own = self._run.attempts[self._attempt - 1].get("error") if self._attempt else None
        error = own or self._run.error(self._attempt)
        return error["traceback"] if error else None

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """Who launched it, where, how and on what code. It is of the last attempt that logged."""
        number = self._attempt or (self._run.last_active() if self._run else 1)
        return provenance_of(self.path, self._run, number)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The numbers: `scope`, `name`, `axis`, `step`, `wall_time` and `value`, a row a point.

        Each series is in the order logged. If several ranks wrote, a column `rank` follows.
        """
        return self._frame(self._all_series, np.float64)

    @cached_property
    def system(self) -> pd.DataFrame:
        """The job's CPU, memory and GPUs, in the columns of `metrics` and then `attempt`."""
        files = sample_files(self.path / DIR_NAME) if self._run else []
        files = [file for file in files if file.attempt <= (self._attempt or file.attempt)]
        found = [(file, series) for file in files for series in to_series(file.read())]
        frame = self._frame([(file.rank, series) for file, series in found], np.float64)
        sizes = [len(series.steps) for _, series in found]
        attempts = np.repeat(np.array([file.attempt for file, _ in found], np.int64), sizes)
        return frame.assign(attempt=attempts)

    @cached_property
    def media(self) -> pd.DataFrame:
        """Text, images, histograms, videos, audio and tables, in the columns of `metrics`.

        Unless a source was named, they come from a child that can hold them all, if there is one.
        A text of which `source` has more comes from that.
        """
        if self._media_source == self.source:
            return self._frame(self._all_series, object)
        found = _media_among(self._series(self._media_source))
        for key, own in _media_among(self._all_series).items():
            held = found[key].values if key in found else ()
            if len(own.values) > len(held) and all(isinstance(value, str) for value in held):
                found[key] = own
        return self._frame([(key[0], series) for key, series in found.items()], object)

    def _series(self, source: str | None) -> list[tuple[int, Series]]:
        """Each series with its rank."""
        return [
            (rank, series)
            for rank, stored in self._ranks.items()
            for series in self._aliases.rename_series(
                stored.series(source, own_files=self._own_files) if source else []
            )
        ]

    @cached_property
    def _all_series(self) -> list[tuple[int, Series]]:
        return self._series(self.source)

    def _frame(self, found: list[tuple[int, Series]], dtype: type) -> pd.DataFrame:
        chosen = [(rank, series) for rank, series in found if series.values.dtype == dtype]
        frame = long_frame([series for _, series in chosen], dtype)
        if len(self._ranks) > 1:
            sizes = [len(series.steps) for _, series in chosen]
            frame["rank"] = np.repeat(np.array([rank for rank, _ in chosen], np.int64), sizes)
        return frame

    def __repr__(self) -> str:
        return f"<run {self.path.name}: {self.status}>"


class LoadedExternalRun(LoadedRun):
    """Another tool's run. It counts as finished, and has no attempts, tags or provenance."""

    def __init__(
        self,
        run: ExternalRun,
        source: str | None,
        aliases: Aliases,
        pattern: str | Sequence[str] | None = None,
    ) -> None:
        self.path, self.status, self.parent = run.path, "finished", None
        self.tags, self.note = [], None
        self.params = describe(run, Patterns(pattern)).params
        self.source = self._media_source = source or next(iter(run.sources), None)
        self._run, self._attempt, self._ranks = None, None, {}
        self._all_series = [(0, one) for one in aliases.rename_series(run.series(source=source))]


def loaded(entry: Entry, source: str | None, aliases: Aliases) -> LoadedRun:
    if isinstance(entry.origin, ExternalRun):
        return LoadedExternalRun(entry.origin, source, aliases)
    return LoadedRun(entry.path, source, aliases)


def _media_among(found: list[tuple[int, Series]]) -> dict[tuple[int, str, str, str], Series]:
    """By rank, scope, axis and name."""
    return {(rank, *one[:3]): one for rank, one in found if one.values.dtype == object}


def long_frame(series: Sequence[Series], dtype: type = np.float64) -> pd.DataFrame:
    sizes = [len(one.steps) for one in series]

    def repeated(field: str) -> Any:
        # With the dtype given, pandas does not look at every row to infer one.
        column = np.array([getattr(one, field) for one in series], object).repeat(sizes)
        return pd.Series(column, dtype=object, copy=False)

    def joined(field: str, kind: type) -> Any:
        return np.concatenate([np.empty(0, kind), *(getattr(one, field) for one in series)])

    columns = {field: repeated(field) for field in ("scope", "name", "axis")}
    columns |= {"step": joined("steps", np.int64), "wall_time": joined("wall_times", np.float64)}
    return pd.DataFrame({**columns, "value": joined("values", dtype)}, copy=False)


def _local(path: PathText) -> Path:
    """Of all the runs under an address that was given by mistake, no records are fetched."""
    return fetched(path, Depth.HEADS).expanduser().absolute()


def load_run(
    path: PathText,
    source: str | None = None,
    attempt: int | None = None,
    *,
    aliases: Mapping[str, str] | None = None,
    pattern: str | Sequence[str] | None = None,
) -> LoadedRun:
    """Open a run's directory or address, or another tool's run. It may still be being written.

    By default it gives what one child took, by choice one that keeps numbers exactly. `source`
    names a child whose own files are read, or is `"journal"` for all that any took unreduced.
    `attempt`, counted from 1, gives the run as it stood when that attempt ended.
    `aliases` maps old names to new ones. `pattern`, such as `"{algo}/{seed}"`, takes the params of
    another tool's run from its path. Of several, the first that matches counts.
    """
    place, names = _local(path), Aliases(aliases)
    if external := only_run_at(place):
        if attempt is not None:
            raise LoggingError(f"{place} is another tool's run, and has no attempts")
        return LoadedExternalRun(external, source, names, pattern)
    run = LoadedRun(place, source, names, attempt)
    run._all_series  # noqa: B018  # read now, so that the points are those of this moment
    return run

"""One run, read back."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from composable_logs.core.backend import Status
from composable_logs.core.errors import LoggingError, suggest
from composable_logs.core.media import Image
from composable_logs.core.options import PathText
from composable_logs.core.series import Series
from composable_logs.core.store import Store
from composable_logs.loggers.kinds import sources
from composable_logs.run.manifest import FILE_NAME, Manifest, run_dirs
from composable_logs.run.ranks import ranks_in


class LoadedRun:
    """A run's params, status and points."""

    def __init__(self, path: Path, source: str | None = None) -> None:
        self.path = path
        #: None for the directory of a backend that worked alone.
        self._manifest = run = Manifest.read(path) if (path / FILE_NAME).is_file() else None
        self.params: dict[str, Any] = run.params if run else {}
        self.status: Status = run.true_status(path) if run else "finished"
        found = sources(path, run)
        if run is None and not found:
            inside = next(run_dirs(path, deep=True), None)
            raise LoggingError(
                f"{path} is not a run: it has no {FILE_NAME} and no backend's files"
                + (
                    f". It holds runs, such as {inside}; load_sweep reads them all"
                    if inside
                    else ""
                )
            )
        by_kind = {store.kind: name for name, store in reversed(found.items())}
        if source is not None and source not in found and source not in by_kind:
            raise LoggingError(f"{path} has no source {source!r}. {suggest(source, found)}")
        #: The name of the child that is read; None if no child stored anything.
        self.source = next(iter(found), None)
        if source is not None:
            self.source = source if source in found else by_kind[source]
        if self.source and not found[self.source].log_dir.is_dir():
            raise LoggingError(
                f"{found[self.source].log_dir}, where {self.source!r} wrote, is gone"
            )
        with_images = (name for name, store in found.items() if Image in store.holds)
        self._media_source = self.source if source else next(with_images, self.source)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The numbers: `scope`, `name`, `axis`, `step`, `wall_time` and `value`, a row a point.

        Each series is in the order logged. If several ranks wrote, a column `rank` follows.
        """
        return self._frame(np.float64)

    @cached_property
    def media(self) -> pd.DataFrame:
        """The texts, images and histograms, in the same columns.

        Unless a source was named, they come from a child that can hold them all, if there is one.
        """
        if self._media_source != self.source:
            return LoadedRun(self.path, self._media_source).media
        return self._frame(object)

    def _stores(self) -> dict[int, Store]:
        """The source's store for each rank."""
        if self.source is None:
            return {}
        ranks = [0, *(ranks_in(self.path) if self._manifest else ())]
        return {rank: sources(self.path, self._manifest, rank)[self.source] for rank in ranks}

    def _series(self, wanted: Callable[[str], bool] | None = None) -> list[tuple[int, Series]]:
        """Each series with its rank, read afresh; only those whose series name is `wanted`."""
        return [(rank, s) for rank, store in self._stores().items() for s in store.series(wanted)]

    @cached_property
    def _all_series(self) -> list[tuple[int, Series]]:
        return self._series()

    def _frame(self, dtype: type) -> pd.DataFrame:
        chosen = [(rank, s) for rank, s in self._all_series if s.values.dtype == dtype]
        frame = long_frame([series for _, series in chosen], dtype)
        if self._manifest and ranks_in(self.path):
            sizes = [len(series.steps) for _, series in chosen]
            frame["rank"] = np.repeat(np.array([rank for rank, _ in chosen], np.int64), sizes)
        return frame

    def __repr__(self) -> str:
        return f"<run {self.path.name}: {self.status}>"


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


def load_run(path: PathText, source: str | None = None) -> LoadedRun:
    """Open a run's directory. It may still be being written.

    `source` names the child to read. By default it is the most exact one there: `jsonl`, `csv`,
    `pandas`, `file`, then `tensorboard`. Among the first three, one that was thinned comes last.
    """
    run = LoadedRun(Path(path).expanduser().absolute(), source)
    run._all_series  # noqa: B018  # read now, so that the points are those of this moment
    return run

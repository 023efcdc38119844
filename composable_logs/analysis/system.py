"""What a run's job used of its machine, as lines to be drawn."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from composable_logs.analysis.scoring import means_by_step
from composable_logs.analysis.thinning import Line, Reach, telling_places
from composable_logs.core.series import to_series
from composable_logs.journal.history import DIR_NAME
from composable_logs.journal.samples import SampleFile, sample_files

_LIMIT = "_limit"


class SystemUsage:
    """One run's samples, over the seconds since it was created. Files are read as they grow."""

    def __init__(self, run_dir: Path) -> None:
        self._dir = run_dir / DIR_NAME
        self._read: dict[SampleFile, tuple[int, dict[str, Line]]] = {}

    def names(self) -> list[str]:
        """The names of what is measured, without those of the limits."""
        found = {name for _, lines in self._files() for name in lines}
        return sorted(name for name in found if _LIMIT not in name)

    def limit(self, name: str) -> float | None:
        """The latest limit on a measure, if one was sampled."""
        limits = (
            line.values[-1]
            for _, lines in reversed(self._files())
            for other, line in lines.items()
            if other != name and other.replace(_LIMIT, "") == name
        )
        return next(map(float, limits), None)

    def lines(self, name: str, window: tuple[float, float], stretches: int) -> dict[int, Line]:
        """By rank. A NaN stands between one attempt and the next."""
        parts = defaultdict[int, list[Line]](list)
        for file, lines in self._files():
            if (line := lines.get(name)) is not None:
                reach = Reach(line.places[0], line.places[-1], window)
                grid = telling_places([line], reach, stretches)
                gap = Line(grid[-1:], np.array([math.nan]))
                parts[file.rank] += [Line(grid, line.at(grid)), gap]
        return {
            rank: Line(*(np.concatenate(column) for column in zip(*found[:-1], strict=True)))
            for rank, found in parts.items()
        }

    def _files(self) -> list[tuple[SampleFile, dict[str, Line]]]:
        files = sample_files(self._dir)
        for file in files:
            size = file.path.stat().st_size
            if self._read.get(file, (-1,))[0] != size:
                found = to_series(file.read())
                lines = {one.name: Line(*means_by_step(one.steps, one.values)) for one in found}
                self._read[file] = size, lines
        return [(file, self._read[file][1]) for file in files]

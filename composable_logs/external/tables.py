"""Other tools' CSV files, as series."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.record import DEFAULT_AXIS, DEFAULT_SCOPE, series_name, split_series
from composable_logs.core.series import Series
from composable_logs.external.run import Wanted
from composable_logs.formats.cells import GUARD
from composable_logs.readers.sheet import IsFirst, in_one_case, plain, read_sheet

#: The titles that a column of steps may have, by preference, each with its axis.
STEP_TITLES = {
    **dict.fromkeys(("time/total_timesteps", "step", "steps", "global_step", "_step"), "step"),
    **dict.fromkeys(("env_step", "env_steps", "total_timesteps"), "env_step"),
    **dict.fromkeys(("timestep", "timesteps"), "env_step"),
    "gradient_step": "gradient_step",
    **dict.fromkeys(("iteration", "iter"), "iteration"),
    "epoch": "epoch",
    "episode": "episode",
}
#: Those of a column that tells the runs in one file apart.
RUN_TITLES = ("seed", "run")
WALL_TIME_TITLES = ("wall_time", "_timestamp")
_GAPS = ("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-")
_TOTALS = ("total", "totals", "grand_total")
MONITOR_SUFFIX = "monitor.csv"
#: Stable-Baselines3's and Lightning's. Such a file makes its directory a run.
TOOLS_TABLES = ("progress.csv", "metrics.csv")
_LIKE_A_NUMBER = re.compile(r"[-+−(]?[\d.,'’\s]*\d[%)]?")  # noqa: RUF001


class Table:
    """A file's columns by their titles. It may stand for only some of the file's rows."""

    def __init__(self, path: Path, columns: dict[str, NDArray[Any]], rows: NDArray[Any]) -> None:
        self.path, self.columns, self._rows = path, columns, rows
        self._whole, self._is_text = self, dict[str, bool]()

    def __len__(self) -> int:
        return len(self._rows)

    def title(self, options: Sequence[str]) -> str | None:
        """The first of these that it has, as the file spells it."""
        spelled = {plain(title): title for title in self.columns}
        return next((spelled[option] for option in options if option in spelled), None)

    def only(self, rows: NDArray[Any]) -> "Table":
        columns = {title: column[rows] for title, column in self.columns.items()}
        part = Table(self.path, columns, self._rows[rows])
        part._whole = self._whole
        return part

    def filled(self, title: str) -> NDArray[np.bool_]:
        return ~np.isin(self.columns[title], _GAPS)

    def is_text(self, title: str) -> bool:
        """Whether most of its cells are words. A few in a column of numbers are a mistake."""
        if title not in (known := self._whole._is_text):
            known[title] = self._whole._has_mostly_words(title)
        return known[title]

    def _has_mostly_words(self, title: str) -> bool:
        cells = self.columns[title][self.filled(title)][:200]
        words = sum(not (is_number(cell) or _LIKE_A_NUMBER.fullmatch(cell)) for cell in cells)
        return 2 * words > len(cells)

    def numbers(self, title: str) -> NDArray[np.float64]:
        """NaN stands for a gap."""
        cells = np.where(self.filled(title), self.columns[title], "nan")
        try:
            return cells.astype(np.float64)
        except ValueError:
            place = next(i for i, cell in enumerate(cells) if not is_number(cell))
            raise self._refusal(place, title, "a number") from None

    def whole_numbers(self, title: str) -> NDArray[np.int64]:
        numbers = self.numbers(title)
        if (wrong := ~(np.abs(numbers) < 2**53) | (numbers != numbers.round())).any():
            raise self._refusal(int(wrong.argmax()), title, "a whole number")
        return numbers.astype(np.int64)

    def _refusal(self, place: int, title: str, expected: str) -> LoggingError:
        return LoggingError(
            f"{self.path}, row {self._rows[place]}: {self.columns[title][place]!r} under {title!r} "
            f"is not {expected}. Take out totals and notes, and save it with no number formatting"
        )


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def is_header(cells: list[str]) -> bool:
    return any(plain(cell) in STEP_TITLES or plain(cell) in RUN_TITLES for cell in cells)


def read_table(path: Path) -> Table:
    """A file with steps or seeds. The file read last is cached, as it may hold many runs."""
    found = path.stat()
    return _read_table(path, found.st_size, found.st_mtime_ns)


@lru_cache(maxsize=1)
def _read_table(path: Path, *version: int) -> Table:
    first = "header with a column such as step, timesteps or epoch; or, for final scores, seed"
    return table_in(path, is_header, first)


def table_in(path: Path, is_first: IsFirst, first: str) -> Table:
    data = path.read_bytes()
    sheet = read_sheet(data, path, is_first, first)
    header, cells, rows = sheet.cells[0].tolist(), sheet.cells[1:], sheet.rows[1:]
    titles = in_one_case(header, next((t for t in header if is_header([t])), header[0]))
    titles = [title.removeprefix(GUARD) for title in titles]
    if doubled := next((t for t in titles if t and titles.count(t) > 1), None):
        raise LoggingError(f"{path} has two columns with the title {doubled!r}")
    if len(rows) > 1 and plain(last := cells[-1, 0]) in _TOTALS and last not in cells[:-1, 0]:
        raise LoggingError(
            f"{path}, row {rows[-1]}: {last!r} under {titles[0]!r} is no run's. Take out totals"
        )
    is_a_tools = path.name in TOOLS_TABLES or path.name.endswith(MONITOR_SUFFIX)
    # These tools end every row, and some spreadsheets leave the last line end out.
    is_as_written = is_a_tools and sheet.separator == "," and data[:1] != b"\xef"
    if is_as_written and len(rows) and not data.endswith((b"\n", b"\r")):
        warn(f"the last row of {path} has no line end, so it counts as cut off and is not read")
        cells, rows = cells[:-1], rows[:-1]
    return Table(path, {title: cells[:, i] for i, title in enumerate(titles) if title}, rows)


def series_in(table: Table, wanted: Wanted, scope: str = DEFAULT_SCOPE) -> list[Series]:
    """A series for each column. In a table of final scores, which has no steps, they are at 0."""
    step_title, time_title = table.title([*STEP_TITLES]), table.title(WALL_TIME_TITLES)
    axis = STEP_TITLES[plain(step_title)] if step_title else DEFAULT_AXIS
    if step_title and not (has_step := table.filled(step_title)).all():
        warn(f"{(~has_step).sum()} rows of {table.path} have no {step_title}, and are left out")
        table = table.only(has_step)
    steps = table.whole_numbers(step_title) if step_title else np.zeros(len(table), np.int64)
    times = table.numbers(time_title) if time_title else np.full(len(table), np.nan)

    def key_of(title: str) -> tuple[str, str, str]:
        is_sb3s = step_title == "time/total_timesteps"  # then as its event files are read
        return split_series(title) if is_sb3s else (scope, axis, title)

    titles = [title for title in table.columns if title not in (step_title, time_title)]
    return list(columns_as_series(table, titles, key_of, wanted, steps, times))


def columns_as_series(
    table: Table,
    titles: Sequence[str],
    key_of: Callable[[str], tuple[str, str, str]],
    wanted: Wanted,
    steps: NDArray[np.int64],
    times: NDArray[np.float64],
) -> Iterator[Series]:
    for title in titles:
        scope, axis, name = key_of(title)
        if wanted(series_name(scope, name)) and (filled := table.filled(title)).any():
            values = table.columns[title] if table.is_text(title) else table.numbers(title)
            yield Series(scope, axis, name, steps[filled], times[filled], values[filled])

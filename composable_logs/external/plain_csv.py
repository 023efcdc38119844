"""The runs in a CSV file of no known tool. It may hold one, or a whole sweep."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from composable_logs.core.errors import LoggingError, warn
from composable_logs.external.patterns import typed
from composable_logs.external.run import ExternalRun
from composable_logs.external.tables import (
    RUN_TITLES,
    STEP_TITLES,
    WALL_TIME_TITLES,
    Table,
    read_table,
    series_in,
)
from composable_logs.readers.sheet import plain

MOST_RUNS = 100_000
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks")
_NO_PARAMS = {*STEP_TITLES, *WALL_TIME_TITLES, *_REMARKS}


def runs_in(path: Path) -> list[ExternalRun]:
    table = read_table(path)
    if not (titles := _titles_of_params(table)):
        return [ExternalRun(path, {"csv": lambda wanted: series_in(read_table(path), wanted)})]
    groups = pd.DataFrame(table.columns).groupby(titles, sort=False).indices
    if len(groups) > MOST_RUNS:
        raise LoggingError(f"{path} has more than {MOST_RUNS:,} runs, by {', '.join(titles)}")
    runs = []
    for rows in sorted(map(np.asarray, groups.values()), key=lambda rows: rows[0]):
        part = table.only(rows)
        cells = {title: typed(part.columns.pop(title)[0]) for title in titles}
        runs.append(ExternalRun(path, {"csv": partial(series_in, part)}, cells))
    return runs


def _titles_of_params(table: Table) -> list[str]:
    """The columns that say which run a row belongs to.

    Those are `seed` and `run`, and each that is needed for a run to have a step only once: a column
    of text, or else of numbers to the left of the step. Other text, and numbers to the left of both
    the seed and the step, count if no run has two values of them.
    """
    frame, titles = pd.DataFrame(table.columns), list(table.columns)
    step = [title] if (title := table.title([*STEP_TITLES])) else []
    found = [title for option in RUN_TITLES if (title := table.title([option]))]
    free = [t for t in titles if t not in found and plain(t) not in _NO_PARAMS]
    texts = [title for title in free if table.is_text(title)]

    def numbers_before(*keys: str) -> list[str]:
        return [t for t in titles[: min(map(titles.index, keys))] if t in free and t not in texts]

    def repeats(keys: list[str]) -> int:
        return int(frame.duplicated([*keys, *step]).sum())

    settings, left = numbers_before(*found, *step), repeats(found)
    between = [t for t in numbers_before(*step or found) if table.filled(t).all()]
    for title in dict.fromkeys((*texts, *(settings if found else ()), *between)):
        # A text that few rows share, such as a time of day, names no run that has steps.
        is_shared = not step or 2 * frame[title].nunique() <= len(frame)
        if left and is_shared and table.filled(title).any() and repeats([*found, title]) < left:
            found.append(title)
            left = repeats(found)
    if left:
        _warn_of_repeats(table, frame, [*found, *step], [t for t in free if t not in texts])
    runs = len(frame.drop_duplicates(found)) if found else 1
    if set(free) <= {*texts, *settings}:  # the seed comes last, and these are all the results
        settings = []
    others = [t for t in (*texts, *settings) if found and t not in found]
    found += [t for t in others if len(frame.drop_duplicates([*found, t])) == runs]
    return [title for title in titles if title in found]


def _warn_of_repeats(
    table: Table, frame: pd.DataFrame, keys: list[str], numbers: list[str]
) -> None:
    """Two rows at one step are no fault if they hold different metrics."""
    metrics = (title for title in numbers if title not in keys)
    counts = (int(frame[table.filled(title)].duplicated(keys).sum()) for title in metrics)
    if count := max(counts, default=0):
        warn(
            f"{count} rows of {table.path} repeat another's {', '.join(keys)}, and are averaged. "
            "If a column of numbers tells runs apart, move it to the left of those"
        )

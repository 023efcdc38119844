"""The runs in a CSV file of no known tool. It may hold one, or a whole sweep."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from composable_logs.core.errors import LoggingError, warn
from composable_logs.external.params import typed
from composable_logs.external.run import ExternalRun
from composable_logs.external.tables import RUN_TITLES, STEP_TITLES, Table, read_table, series_in

MOST_RUNS = 100_000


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
    of text, or else one to the left of the seed. Other text counts if no run has two values of it.
    """
    frame, titles = pd.DataFrame(table.columns), list(table.columns)
    step = table.title([*STEP_TITLES])
    found = [title for option in RUN_TITLES if (title := table.title([option]))]
    texts = [title for title in titles if title not in (step, *found) and table.is_text(title)]
    at = min(map(titles.index, [*found, *filter(None, [step])])) if found else 0
    numbers = [title for title in titles[:at] if title not in texts]

    def repeats(keys: list[str]) -> int:
        return int(frame.duplicated([*keys, *filter(None, [step])]).sum())

    left = repeats(found)
    for title in (*texts, *numbers):
        # A text that few rows share, such as a time of day, names no run that has steps.
        is_shared = not step or 2 * frame[title].nunique() <= len(frame)
        if left and is_shared and table.filled(title).any() and repeats([*found, title]) < left:
            found.append(title)
            left = repeats(found)
    if left and not step:
        warn(f"{left} rows of {table.path} repeat another's {', '.join(found)}, and are averaged")
    runs = len(frame.drop_duplicates(found)) if found else 1
    others = [t for t in (*texts, *numbers) if found and t not in found]
    found += [t for t in others if len(frame.drop_duplicates([*found, t])) == runs]
    return [title for title in titles if title in found]

"""Runs, params and results as DataFrames."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from composable_logs.analysis.across_tasks import Result
from composable_logs.analysis.entry import titles

INTERVAL = ("value", "ci_low", "ci_high")


def param_columns(
    rows: Sequence[Mapping[str, Any]], keys: Sequence[str], taken: Sequence[str]
) -> dict[str, "pd.Series[Any]"]:
    """A param whose key is among the `taken` titles goes under `params.<key>`."""
    columns = {}
    for key, title in titles(keys, taken).items():
        cells = [row.get(key) for row in rows]
        # Left to itself, pandas turns whole numbers with a gap into floats.
        columns[title] = pd.Series(cells, dtype=object if None in cells else None)
    return columns


def repeated(column: "pd.Series[Any]", sizes: Sequence[int]) -> Any:
    """A run's cell for each of its points. Text becomes a category, at a byte or two a point."""
    if all(cell is None or isinstance(cell, str) for cell in column):
        once = pd.Categorical(column)
        return pd.Categorical.from_codes(once.codes.repeat(sizes), dtype=once.dtype)
    return column.to_numpy().repeat(sizes)


def results_frame(
    results: Sequence[Result], keys: Sequence[str], title: str | None
) -> pd.DataFrame:
    """`title` is that of the column that says what each row is of; None for pairs of methods."""
    taken = [*filter(None, [title]), *INTERVAL]
    columns: dict[str, Any] = param_columns([r.method.params for r in results], keys, taken)
    if title:
        columns[title] = [result.of for result in results]
    else:
        others = param_columns([result.of.params for result in results], keys, taken)
        columns |= {f"other.{key}": column for key, column in others.items()}
    figures = np.array([result[2:] for result in results], float).reshape(-1, 3).T
    return pd.DataFrame(columns | dict(zip(INTERVAL, figures, strict=True)))

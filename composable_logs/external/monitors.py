"""Stable-Baselines3's monitor files, which have a row an episode."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from composable_logs.core.record import DEFAULT_AXIS, DEFAULT_SCOPE
from composable_logs.core.series import Series
from composable_logs.external.run import Wanted
from composable_logs.external.tables import MONITOR_SUFFIX, Table, columns_as_series, table_in
from composable_logs.readers.sheet import MOST_LINES_ABOVE, plain

_NAMES = {"r": "return", "l": "length"}


def is_monitor(name: str) -> bool:
    return name.endswith(MONITOR_SUFFIX)


def is_one_seeds(name: str) -> bool:
    """Whether a monitor file has a seed in its name, and so is a whole run by itself."""
    return is_monitor(name) and bool(re.search(r"seed[-_=]?\d", name, re.IGNORECASE))


def monitor_facts(path: Path) -> dict[str, Any]:
    """`t_start` and `env_id`, from the comment on top. A spreadsheet may have split it."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = "".join(islice(file, MOST_LINES_ABOVE))
    facts: dict[str, Any] = {}
    if found := re.search(r"t_start\W+(\d+(?:[.,]\d+)?)", text):
        facts["t_start"] = json.loads(found[1].replace(",", "."))
    if (found := re.search(r'env_id"+:\s*"+([^"]+)"', text)) and found[1] != "None":
        facts["env_id"] = found[1]
    return facts


def read_monitors(paths: Sequence[Path], wanted: Wanted) -> list[Series]:
    """Files whose names differ only in a number are the environments of one training.

    If there are several kinds, such as `train` and `eval`, each one's name goes before its metrics.
    """
    kinds = defaultdict(list)
    for path in paths:
        label = path.name.removesuffix(MONITOR_SUFFIX)
        kinds[re.sub(r"\d+", "", label).strip("-_.")].append(path)
    return [
        series
        for kind, own in kinds.items()
        for series in _episodes(own, f"{kind}/" if kind and len(kinds) > 1 else "", wanted)
    ]


def _episodes(paths: Sequence[Path], prefix: str, wanted: Wanted) -> list[Series]:
    """Those of all environments in time order, at the running total of their lengths."""

    def is_first(cells: list[str]) -> bool:
        return {"r", "l", "t"} <= set(map(plain, cells))

    def key_of(title: str) -> tuple[str, str, str]:
        return DEFAULT_SCOPE, DEFAULT_AXIS, f"{prefix}episode/{_NAMES.get(title, title)}"

    tables = [table_in(path, is_first, "header r,l,t") for path in paths if path.stat().st_size]
    if not tables:
        return []
    times = np.concatenate([*map(_wall_times, tables)])
    order = np.argsort(times, kind="stable")
    steps = np.empty(len(times), np.int64)
    steps[order] = np.concatenate([table.whole_numbers("l") for table in tables])[order].cumsum()
    parts = defaultdict(list)
    for table, end in zip(tables, np.cumsum([*map(len, tables)]), strict=True):
        own, titles = slice(end - len(table), end), [t for t in table.columns if t != "t"]
        for series in columns_as_series(table, titles, key_of, wanted, steps[own], times[own]):
            parts[series.name].append(series)
    return [_in_step_order(pieces) for pieces in parts.values()]


def _wall_times(table: Table) -> NDArray[np.float64]:
    """A monitor that appends to a file counts from 0 again, and writes no new start.

    Times that go back all the time are those of rows that were sorted by something else.
    """
    seconds = table.numbers("t")
    if 4 * (goes_back := np.diff(seconds) < 0).sum() <= len(seconds):
        seconds[1:] += np.where(goes_back, seconds[:-1], 0).cumsum()
    return np.asarray(monitor_facts(table.path).get("t_start", 0.0) + seconds)


def _in_step_order(pieces: Sequence[Series]) -> Series:
    steps, times, values = map(np.concatenate, zip(*(piece[3:] for piece in pieces), strict=True))
    order = np.argsort(steps, kind="stable")
    return Series(*pieces[0][:3], steps[order], times[order], values[order])

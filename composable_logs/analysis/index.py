"""The runs under a root, from their `run.json` alone. It imports no pandas, to start quickly."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from composable_logs.core.backend import Status
from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.options import PathText
from composable_logs.run.manifest import FILE_NAME, Manifest, run_dirs
from composable_logs.run.params import identity
from composable_logs.run.tags import Tags

#: Wraps a long loop, as a progress bar does.
Track: TypeAlias = Callable[[Sequence[Any]], Iterable[Any]]

#: Stands among the params, so that two experiments under one root are never averaged.
EXPERIMENT = "experiment_name"
#: Likewise for a fork, which is not the experiment that its params alone would be.
FORK = "forked_at_epoch"


@dataclass
class Entry:
    """A run in a listing."""

    name: str
    path: Path
    manifest: Manifest
    status: Status
    #: Flat, without the secrets, and with what differs at each launch left unresolved.
    params: dict[str, Any]
    #: The highest step logged, and its axis.
    last_step: int | None
    axis: str | None
    tags: list[str]


def read_entry(path: Path, name: str) -> Entry:
    run = Manifest.read(path)
    try:
        params = {EXPERIMENT: run.experiment_name, **(run.identity() or identity(run.params, {}))}
        params |= {FORK: run.parent["epoch"]} if run.parent else {}
        stream = max(run.progress, key=run.progress.__getitem__, default=None)
        last = (int(run.progress[stream]), stream.rpartition("/")[2]) if stream else (None, None)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise LoggingError(f"{path / FILE_NAME} is damaged: {error!r}") from error
    return Entry(
        name, path, run, run.true_status(path), params, last[0], last[1], Tags.read(path).tags
    )


def scan(roots: Sequence[PathText], track: Track = iter) -> tuple[list[Entry], dict[str, str]]:
    """The runs at any depth, and what is wrong with each one that cannot be opened."""
    places = [Path(os.path.abspath(Path(root).expanduser())) for root in roots]
    for place in places:
        if not place.is_dir():
            raise LoggingError(f"{place} is not a directory")
    paths = list(dict.fromkeys(path for place in places for path in run_dirs(place, deep=True)))
    if not paths:
        where = ", ".join(map(str, places))
        raise LoggingError(f"there is no run under {where}: no directory there has a {FILE_NAME}")
    base = Path(os.path.commonpath([p.parent if p in paths else p for p in places]))
    entries: list[Entry] = []
    damaged: dict[str, str] = {}
    for path in track(paths):
        name = str(path.relative_to(base))
        try:
            entries.append(read_entry(path, name))
        except LoggingError as error:
            report_damage(damaged, name, error)
    _tell_parents_apart([entry for entry in entries if entry.manifest.parent])
    return entries, damaged


def _tell_parents_apart(forks: Sequence[Entry]) -> None:
    """Forks with the same params are not one experiment, if their parents' params differed."""
    changes = [(fork.manifest.parent or {}).get("changed_params", {}) for fork in forks]
    for key in {key for changed in changes for key in changed if "seed" not in key.lower()}:
        pairs = zip(forks, changes, strict=True)
        values = [c[key]["from"] if key in c else fork.params.get(key) for fork, c in pairs]
        if len(set(map(rank, values))) > 1:
            for fork, value in zip(forks, values, strict=True):
                fork.params[f"parent.{key}"] = value


def report_damage(damaged: dict[str, str], name: str, error: Exception) -> None:
    damaged[name] = str(error)
    warn(f"the run {name} is left out: {error}")


def varying(entries: Sequence[Entry]) -> list[str]:
    """The params that are not the same in all runs. One that a run lacks is None there."""
    keys = dict.fromkeys(key for entry in entries for key in entry.params)
    return [key for key in keys if len({rank(entry.params.get(key)) for entry in entries}) > 1]


def rank(value: Any) -> tuple[int, Hashable]:
    """Makes params of any types sortable and hashable. 1 and 1.0 are alike, and True is not."""
    if isinstance(value, bool):
        return 1, value
    if isinstance(value, int | float):
        return (2, value) if value == value else (3, 0)
    if isinstance(value, str):
        return 4, value
    if isinstance(value, list):
        return 5, tuple(map(rank, value))
    if isinstance(value, dict):
        return 6, tuple(sorted((key, rank(item)) for key, item in value.items()))
    return 0, 0


def titles(keys: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    """A column's title for each param: its key, or `params.<key>` if the table has such a one."""
    found, reserved = {key: key for key in keys}, set(taken)
    for key in sorted(reserved & found.keys()):
        while found[key] in reserved or found[key] in found:
            found[key] = f"params.{found[key]}"
    return found

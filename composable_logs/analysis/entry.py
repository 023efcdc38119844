"""A run in a listing, whichever tool wrote it; and how the params of several are compared."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from composable_logs.core.backend import Status
from composable_logs.core.errors import ConfigError, LoggingError, suggest
from composable_logs.external.run import ExternalRun
from composable_logs.run import choices
from composable_logs.run.manifest import FILE_NAME, Manifest
from composable_logs.run.params import identity
from composable_logs.run.tags import Tags

#: Stands among the params, so that two experiments under one root are never averaged.
EXPERIMENT = "experiment_name"
#: Likewise for a fork, which is not the experiment that its params alone would be.
FORK = "forked_at_epoch"


@dataclass
class Entry:
    """A run in a listing."""

    name: str
    path: Path
    #: A run of ours has a manifest.
    origin: Manifest | ExternalRun
    #: Flat, without the secrets, and with what differs at each launch left unresolved.
    params: dict[str, Any]
    #: The keys among the params that stand for a whole setting, as `algo` does in `algo=ppo`.
    choices: set[str] = field(default_factory=set)
    #: The keys that somebody set for this run, as in an override.
    typed: frozenset[str] = frozenset()
    status: Status = "finished"
    #: The highest step logged, and its axis.
    last_step: int | None = None
    axis: str | None = None
    tags: list[str] = field(default_factory=list)
    #: For another tool's run: the directory that its params are those of, which may hold several.
    job: Path | None = None

    @property
    def manifest(self) -> Manifest | None:
        return self.origin if isinstance(self.origin, Manifest) else None

    def add_choices(self, chosen: dict[str, str]) -> None:
        """Add config groups' choices as params. A param of the same key keeps its value."""
        self.params |= {key: choice for key, choice in chosen.items() if key not in self.params}
        self.choices |= chosen.keys()


def read_entry(path: Path, name: str) -> Entry:
    """The entry of a run of ours, from its `run.json` and its tags."""
    run = Manifest.read(path)
    try:
        params = {EXPERIMENT: run.experiment_name, **(run.identity() or identity(run.params, {}))}
        params |= {FORK: run.parent["epoch"]} if run.parent else {}
        entry = Entry(name, path, run, params, typed=choices.keys_in(run.overrides))
        entry.add_choices(run.choices or choices.in_overrides(run.overrides, run.params))
        if stream := max(run.progress, key=run.progress.__getitem__, default=None):
            entry.last_step, entry.axis = int(run.progress[stream]), stream.rpartition("/")[2]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise LoggingError(f"{path / FILE_NAME} is damaged: {error!r}") from error
    entry.status, entry.tags = run.true_status(path), Tags.read(path).tags
    return entry


def varying(entries: Sequence[Entry]) -> list[str]:
    """The params that are not the same in all runs. One that a run lacks is None there."""
    keys = dict.fromkeys(key for entry in entries for key in entry.params)
    return [key for key in keys if len({sortable(entry.params.get(key)) for entry in entries}) > 1]


def known_keys(entries: Sequence[Entry], keys: str | Sequence[str]) -> list[str]:
    """The keys that a user gave, if some run has each."""
    known = {key for entry in entries for key in entry.params}
    for key in listed(keys):
        if key not in known:
            raise ConfigError(f"the runs have no param {key!r}. {suggest(key, known)}")
    return listed(keys)


def listed(keys: str | Sequence[str]) -> list[str]:
    """One key or several as a list, with each once."""
    return [keys] if isinstance(keys, str) else list(dict.fromkeys(keys))


def is_like_a_seed(key: str) -> bool:
    return "seed" in key.lower()


def picker(keys: Sequence[str]) -> Callable[[Entry], tuple[Any, ...]]:
    """A function that gives a run's values of these params, in a form to sort and hash."""
    return lambda entry: tuple(sortable(entry.params.get(key)) for key in keys)


def decides(
    entries: Sequence[Entry],
    cause: Callable[[Entry], Hashable],
    effect: Callable[[Entry], Hashable],
) -> bool:
    """Whether runs that are alike in one thing are always alike in another."""
    return len({(cause(entry), effect(entry)) for entry in entries}) == len({*map(cause, entries)})


def decided(entries: Sequence[Entry], key: str, by: Sequence[str]) -> bool:
    """Whether runs that are alike in the params `by` are always alike in `key`."""
    return decides(entries, picker(by), picker([key]))


def sortable(value: Any) -> tuple[int, Hashable]:
    """A param of any type in a form to sort and hash. 1 and 1.0 are alike, and True is not."""
    if isinstance(value, bool):
        return 1, value
    if isinstance(value, int | float):
        return (2, value) if value == value else (3, 0)
    if isinstance(value, str):
        return 4, value
    if isinstance(value, list):
        return 5, tuple(map(sortable, value))
    if isinstance(value, dict):
        return 6, tuple(sorted((key, sortable(item)) for key, item in value.items()))
    return 0, 0


def sort_key(params: Mapping[str, Any], keys: Sequence[str]) -> tuple[Any, ...]:
    """Orders groups by these params, and is equal for those that agree in them."""
    return tuple(sortable(params[key]) for key in keys)


def titles(keys: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    """A column's title for each param: its key, or `params.<key>` if the table has such a one."""
    found, reserved = {key: key for key in keys}, set(taken)
    for key in sorted(reserved & found.keys()):
        while found[key] in reserved or found[key] in found:
            found[key] = f"params.{found[key]}"
    return found

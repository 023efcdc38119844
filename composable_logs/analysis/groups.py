"""Sorting runs into groups that differ only in the seed."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from composable_logs.analysis.index import Entry, rank, varying
from composable_logs.core.errors import ConfigError, suggest, warn

SEED = "seed"


@dataclass
class Group:
    params: dict[str, Any]
    entries: list[Entry]


def grouped(
    entries: Sequence[Entry], over: str | Sequence[str], by: str | Sequence[str] | None = None
) -> list[Group]:
    """A group for each combination of `by`, which by default is all that varies besides `over`."""
    keys = varying(entries)
    known = {key for entry in entries for key in entry.params}
    if by is not None:
        return _split(entries, [_known(key, known) for key in _listed(by)])
    seeds = _listed(over)
    if seeds == [SEED] and SEED not in known:
        if near := [key for key in keys if SEED in key.lower()]:
            raise ConfigError(f"the runs have no param {SEED!r}. Set over to {' or '.join(near)}")
        seeds = []  # repeats of an app that takes no seed
    seeds = [_known(seed, known) for seed in seeds]
    keys = [key for key in keys if key not in seeds]
    for seed in seeds:
        followers = [key for key in keys if _follows(entries, key, seed)]
        rest = [key for key in keys if key not in followers]
        # One that also tells runs of the same seed apart stands for a choice, and stays.
        same_seed = _picker([*rest, *seeds])
        keys = [k for k in keys if k in rest or not _decides(entries, same_seed, _picker([k]))]
    groups = _split(entries, keys)
    _warn_if_misleading(groups, seeds, keys)
    return groups


def _listed(keys: str | Sequence[str]) -> list[str]:
    return [keys] if isinstance(keys, str) else list(keys)


def _known(key: str, known: set[str]) -> str:
    if key not in known:
        raise ConfigError(f"the runs have no param {key!r}. {suggest(key, known)}")
    return key


def _picker(keys: Sequence[str]) -> Callable[[Entry], tuple[Any, ...]]:
    return lambda entry: tuple(rank(entry.params.get(key)) for key in keys)


def _split(entries: Sequence[Entry], keys: Sequence[str]) -> list[Group]:
    members, pick = defaultdict(list), _picker(keys)
    for entry in entries:
        members[pick(entry)].append(entry)
    ordered = (members[values] for values in sorted(members))
    return [Group({key: runs[0].params.get(key) for key in keys}, runs) for runs in ordered]


def _decides(
    entries: Sequence[Entry],
    cause: Callable[[Entry], Hashable],
    effect: Callable[[Entry], Hashable],
) -> bool:
    """Whether runs that are alike in one thing are always alike in another."""
    return len({(cause(entry), effect(entry)) for entry in entries}) == len({*map(cause, entries)})


def _follows(entries: Sequence[Entry], key: str, seed: str) -> bool:
    """Whether a param only restates the seed, as `out_dir: runs/${seed}` does.

    Changing along with the seed is not enough: in a random search, so does the learning rate.
    """
    value, seed_value = _picker([key]), _picker([seed])
    if len({*map(seed_value, entries)}) < 2 or not _decides(entries, value, seed_value):
        return False

    def job(entry: Entry) -> Hashable:
        run = entry.manifest
        others = (text for text in run.overrides if not text.lstrip("+").startswith(f"{seed}="))
        return (run.sweep["id"], *others) if run.sweep else entry.name

    return (
        seed.rpartition(".")[2] in re.split(r"[._]", key)
        or all(_mentions(entry.params.get(key), entry.params.get(seed)) for entry in entries)
        or not _decides(entries, job, value)  # it moved, and the multirun moved only the seed
    )


def _mentions(value: Any, seed: Any) -> bool:
    if isinstance(value, list):
        return any(_mentions(item, seed) for item in value)
    if isinstance(value, str):
        return bool(re.search(rf"(?<!\d)0*{re.escape(str(seed))}(?!\d)", value))
    return rank(value) == rank(seed)


def _warn_if_misleading(groups: Sequence[Group], seeds: Sequence[str], keys: Sequence[str]) -> None:
    entries, seed_value = [entry for group in groups for entry in group.entries], _picker(seeds)
    if len(groups) == len(entries) and len({*map(seed_value, entries)}) > 1:
        warn(
            f"no two runs differ only in {', '.join(seeds)}, so each stands alone. If some of "
            f"{', '.join(keys)} do not matter, name those that do with `by`"
        )


def warn_of_repeats(entries: Sequence[Entry], over: str | Sequence[str]) -> None:
    """A sweep that was launched twice has each seed twice, which makes its intervals too narrow."""
    seeds = _listed(over)
    seeded = [e for e in entries if any(e.params.get(key) is not None for key in seeds)]
    if repeats := len(seeded) - len({rank(entry.params) for entry in seeded}):
        warn(
            f"{repeats} of the runs repeat another run's params, {', '.join(seeds)} included. "
            "Each counts as a run of its own, so the intervals may be too narrow"
        )

"""Sorting runs into groups that differ only in the seed."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from composable_logs.analysis.entry import (
    EXPERIMENT,
    Entry,
    decided,
    decides,
    is_like_a_seed,
    known_keys,
    listed,
    picker,
    sortable,
    varying,
)
from composable_logs.analysis.folding import apart_from_tasks, folded
from composable_logs.core.errors import ConfigError, few, warn

SEED = "seed"
#: Stands for a param in a group of one run.
RUN = "run"


@dataclass
class Group:
    """Runs that count as repeats of one another, and the params that set them apart."""

    params: dict[str, Any]
    entries: list[Entry]


def grouped(
    entries: Sequence[Entry],
    over: str | Sequence[str],
    by: str | Sequence[str] | None = None,
    tasks: Sequence[str] = (),
) -> list[Group]:
    """A group for each combination of `by`, which by default is all that varies besides `over`.

    With `tasks`, the params are those that hold across tasks, and then the task's.
    """
    keys = varying(entries)
    if by is not None:
        return _split(entries, [*(k for k in known_keys(entries, by) if k not in tasks), *tasks])
    seeds = listed(over)
    if seeds == [SEED] and not any(SEED in entry.params for entry in entries):
        if near := [*filter(is_like_a_seed, keys)]:
            raise ConfigError(f"the runs have no param {SEED!r}. Set over to {' or '.join(near)}")
        seeds = []  # repeats of an app that takes no seed
    seeds = known_keys(entries, seeds)
    keys = [key for key in keys if key not in seeds]
    for seed in seeds:
        followers = [key for key in keys if _follows(entries, key, seed)]
        rest = [key for key in keys if key not in followers]
        # One that also tells runs of the same seed apart stands for a choice, and stays.
        keys = [key for key in keys if key in rest or not decided(entries, key, [*rest, *seeds])]
    if tasks:
        kept = [*apart_from_tasks(entries, [k for k in keys if k not in tasks], tasks), *tasks]
        _warn_of_hidden(entries, [key for key in keys if key not in kept], kept, tasks)
        keys = kept
    groups = _split(entries, keys)
    if len(groups) == len(entries) and len({*map(picker(seeds), entries)}) > 1:
        warn(
            f"no two runs differ only in {', '.join(seeds)}, so each stands alone. If some of "
            f"{', '.join(folded(entries, keys))} do not matter, name those that do with `by`"
        )
    elif len(groups) == len(entries) and (names := _alike_but_for_numbers(entries)):
        warn(
            f"each of {few(names)} stands alone. If they are repeats, give a pattern with {{seed}}"
        )
    return groups


def alone(entries: Sequence[Entry], tasks: Sequence[str] = ()) -> list[Group]:
    """A group for each run."""
    return [Group({RUN: e.name, **{key: e.params[key] for key in tasks}}, [e]) for e in entries]


def likely_seeds(entries: Sequence[Entry]) -> list[str]:
    """What to average over, for a caller that was not told."""
    if any(SEED in entry.params for entry in entries):
        return [SEED]
    return [*filter(is_like_a_seed, varying(entries))] or [SEED]


def _alike_but_for_numbers(entries: Sequence[Entry]) -> list[str]:
    """Other tools' runs that may have a seed in their path, in no form that is known."""
    names = defaultdict(list)
    for entry in entries:
        if entry.manifest is None and entry.job is None:
            names[re.sub(r"\d+", "", str(entry.params[EXPERIMENT]))].append(entry)
    alike = (runs for runs in names.values() if EXPERIMENT in varying(runs))
    return [entry.name for runs in alike for entry in runs]


def _warn_of_hidden(
    entries: Sequence[Entry], hidden: Sequence[str], kept: Sequence[str], tasks: Sequence[str]
) -> None:
    """Warn of the `hidden` params in which methods differ on one task, as that may be unfair."""
    typed, found = {key for entry in entries for key in entry.typed}, list[str]()
    for task in _split(entries, tasks):
        for key in (key for key in folded(task.entries, [*kept, *hidden]) if key in hidden):
            values = [entry.params[key] for entry in task.entries if key in entry.params]
            # Other text is mostly a name that is made of the method's and the task's.
            if len({*map(sortable, values)}) > 1 and (
                key in typed or not isinstance(values[0], str)
            ):
                found.append(key)
    if found:
        warn(
            f"on the same {', '.join(tasks)}, the groups also differ in {few(listed(found))}. That "
            "counts as tuned for each, and is not shown unless it is in `by`"
        )


def _split(entries: Sequence[Entry], keys: Sequence[str]) -> list[Group]:
    members, pick = defaultdict(list), picker(keys)
    for entry in entries:
        members[pick(entry)].append(entry)
    ordered = (members[values] for values in sorted(members))
    return [Group({key: runs[0].params.get(key) for key in keys}, runs) for runs in ordered]


def _follows(entries: Sequence[Entry], key: str, seed: str) -> bool:
    """Whether a param only restates the seed, as `out_dir: runs/${seed}` does.

    Changing along with the seed is not enough: in a random search, so does the learning rate.
    """
    experiment, value, seed_value = picker([EXPERIMENT]), picker([key]), picker([seed])
    with_the_key = {experiment(entry) for entry in entries if key in entry.params}
    entries = [entry for entry in entries if experiment(entry) in with_the_key]
    if len({*map(seed_value, entries)}) < 2 or not decides(entries, value, seed_value):
        return False

    def job(entry: Entry) -> Hashable:
        if (run := entry.manifest) is None or not run.sweep:
            return entry.name
        others = (text for text in run.overrides if not text.lstrip("+").startswith(f"{seed}="))
        return run.sweep["id"], *others

    return (
        seed.rpartition(".")[2] in re.split(r"[._]", key)
        or all(_mentions(entry.params.get(key), entry.params.get(seed)) for entry in entries)
        or not decides(entries, job, value)  # it moved, and the multirun moved only the seed
    )


def _mentions(value: Any, seed: Any) -> bool:
    if isinstance(value, list):
        return any(_mentions(item, seed) for item in value)
    if isinstance(value, str):
        return bool(re.search(rf"(?<!\d)0*{re.escape(str(seed))}(?!\d)", value))
    return sortable(value) == sortable(seed)

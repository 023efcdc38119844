"""Which params are worth showing: `algo=ppo`, and not each key that follows from it."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from composable_logs.analysis.entry import (
    EXPERIMENT,
    Entry,
    decided,
    is_like_a_seed,
    picker,
    sortable,
)

#: The choice of a run that stored only its overrides, and had none for that group.
DEFAULT_CHOICE = "(default)"
_NAMES_A_METHOD = re.compile(r"algo|agent|method|model", re.IGNORECASE)


def folded(entries: Sequence[Entry], keys: Sequence[str]) -> list[str]:
    """Those of some keys that tell the runs apart, with the choices first.

    A key is dropped if the choices decide it, unless somebody gave it several values.
    """
    choices = {key for entry in entries for key in entry.choices}
    typed = {key for entry in entries for key in entry.typed}
    chosen = [key for key in keys if key in choices and key in typed]
    chosen += [k for k in keys if k in choices - typed and not decided(entries, k, chosen)]
    first = [EXPERIMENT] if EXPERIMENT in keys and not decided(entries, EXPERIMENT, chosen) else []
    first += chosen

    def follows(key: str) -> bool:
        holders = [entry for entry in entries if key in entry.params]
        cause = [] if key in typed or key == "seed" else chosen
        return decided(holders, key, cause) and decided(entries, key, first)

    return [*first, *(key for key in keys if key not in first and not follows(key))]


def apart_from_tasks(
    entries: Sequence[Entry], keys: Sequence[str], tasks: Sequence[str]
) -> list[str]:
    """Those of some keys that describe a method across tasks.

    A setting that is fixed for each method and task, such as a rate that was tuned for each, does
    not make another method.
    """
    deliberate = {key for entry in entries for key in (*entry.choices, *entry.typed)}

    def names_a_method(key: str) -> bool:
        texts = [(e, e.params[key]) for e in entries if isinstance(e.params.get(key), str)]
        if all(any(str(e.params.get(task)) in text for task in tasks) for e, text in texts):
            return False
        return key in deliberate or bool(_NAMES_A_METHOD.search(key)) or not by_task(key)

    def by_task(key: str) -> bool:
        return decided([entry for entry in entries if key in entry.params], key, tasks)

    def has_one_text(key: str) -> bool:
        values = [entry.params[key] for entry in entries if key in entry.params]
        return isinstance(values[0], str) and len(set(map(sortable, values))) == 1

    others = [key for key in folded(entries, [*keys, *tasks]) if key not in tasks]
    anchors = [key for key in others if has_one_text(key) or names_a_method(key)]
    core = [k for k in others if k in anchors or not decided(entries, k, [*anchors, *tasks])]
    return [key for key in keys if key not in tasks and decided(entries, key, core)]


def fill_in_choices(entries: Sequence[Entry]) -> None:
    """A run that did not store a choice gets that of the runs which have the same settings."""
    groups = dict.fromkeys(key for entry in entries for key in entry.params if key in entry.choices)
    for group in groups:
        if not (lacking := [entry for entry in entries if group not in entry.params]):
            continue
        prefix = f"{group.rpartition('@')[2].replace('/', '.')}."
        holders = [entry for entry in entries if group in entry.choices]
        for start in (prefix, ""):
            _copy_choice(group, holders, lacking, partial(_settings, start, frozenset(groups)))
        for entry in lacking:
            if any(key.startswith(prefix) for key in entry.params):
                entry.add_choices({group: DEFAULT_CHOICE})


def _settings(prefix: str, groups: frozenset[str], entry: Entry) -> Hashable:
    keys = sorted(k for k in entry.params if k.startswith(prefix) and not is_like_a_seed(k))
    keys = [key for key in keys if key not in groups]
    return tuple(zip(keys, picker(keys)(entry), strict=True))


def _copy_choice(
    group: str,
    holders: Sequence[Entry],
    lacking: Sequence[Entry],
    settings: Callable[[Entry], Hashable],
) -> None:
    known = defaultdict(set)
    for entry in holders:
        if (own := settings(entry)) and isinstance(entry.params[group], str):
            known[own].add(entry.params[group])
    for entry in lacking:
        if len(found := known.get(settings(entry), ())) == 1:
            entry.add_choices({group: min(found)})

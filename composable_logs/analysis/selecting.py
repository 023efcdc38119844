"""Choosing among runs by their params, tags, status or names."""

import json
from collections.abc import Callable, Hashable, Sequence

from composable_logs.analysis.entry import Entry, sortable
from composable_logs.core.errors import ConfigError, few, suggest, warn
from composable_logs.core.text import shown

#: What `--where` takes besides params. If a param has such a name, these go by `run.<name>`.
_OF_EVERY_RUN: dict[str, Callable[[Entry], list[str]]] = {
    "tag": lambda entry: entry.tags,
    "status": lambda entry: [entry.status],
}


def named(entries: list[Entry], names: Sequence[str]) -> list[Entry]:
    """Those with these names, as `runs` lists them."""
    known, wanted = {entry.name for entry in entries}, set(names)
    for name in names:
        if name not in known:
            raise ConfigError(f"there is no run named {name!r}. {suggest(name, known)}")
    return [entry for entry in entries if entry.name in wanted]


def matching(entries: list[Entry], conditions: Sequence[str]) -> list[Entry]:
    """Those that meet each `KEY=A[,B]`."""
    for condition in conditions:
        key, _, text = condition.partition("=")
        known = {name for entry in entries for name in entry.params}
        if key not in known and (own := _OF_EVERY_RUN.get(key.removeprefix("run."))):
            words = {text, *text.split(",")}
            held = [value for entry in entries for value in own(entry)]
            if not (entries := [entry for entry in entries if words.intersection(own(entry))]):
                raise ConfigError(f"no run has {condition}. {suggest(text, held)}")
            continue
        if key not in known:
            options = {*known, *_OF_EVERY_RUN}
            raise ConfigError(f"the runs have no param {key!r}. {suggest(key, options)}")
        entries = _with_value(entries, key, text)
    return entries


def _with_value(entries: list[Entry], key: str, text: str) -> list[Entry]:
    """Those whose param is the whole text, or one of the words between its commas."""
    condition, words = f"{key}={text}", text.split(",")
    allowed = _readings(text).union(*map(_readings, words))
    held = [shown(entry.params.get(key)) for entry in entries]
    lacking = [e.name for e in entries if e.manifest is None and key not in e.params]
    if lacking and sortable(None) not in allowed:
        warn(f"{few(lacking)} have no param {key}, so --where {condition} leaves them out")
    entries = [entry for entry in entries if sortable(entry.params.get(key)) in allowed]
    if not entries:
        raise ConfigError(f"no run has {condition}. {suggest(text, held)}")
    met = {sortable(entry.params.get(key)) for entry in entries}
    if met.isdisjoint(_readings(text)):
        for word in words:
            if met.isdisjoint(_readings(word)):
                warn(f"no run has {key}={word}. {suggest(word, held)}")
    return entries


def _readings(word: str) -> set[tuple[int, Hashable]]:
    """`1` may be a param's text or its number."""
    return {sortable(word), sortable(_parsed(word))}


def _parsed(word: str) -> object:
    for parse in (json.loads, float):
        try:
            return parse(word)
        except ValueError:
            continue
    return word

"""Putting the selected runs into groups, as `plot` does."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from composable_logs.analysis.comparison import Comparison
from composable_logs.analysis.entry import Entry, listed, sort_key
from composable_logs.analysis.groups import SEED, likely_seeds
from composable_logs.analysis.selecting import matching
from composable_logs.core.errors import LoggingError, collecting, few, warn
from composable_logs.run.tags import IGNORE
from composable_logs.ui.cells import cell
from composable_logs.ui.questions import Answer, Grouping
from composable_logs.ui.sweep import Sweep

#: Gives the legend's text for a group's params, and the keys among them that are to be shown.
Labeller = Callable[[Mapping[str, Any], Sequence[str]], str]
_MOST_KEPT = 8


class Grouper:
    """The maker of a sweep's comparisons, which keeps the latest few. Unfinished runs count."""

    def __init__(self, sweep: Sweep, label: Labeller, words: Sequence[str]) -> None:
        """`words` are the arguments that have `plot` find the sweep's runs."""
        self._sweep, self._label, self._words = sweep, label, list(words)
        self._kept: dict[Hashable, tuple[Comparison, list[str]]] = {}

    def comparison(self, question: Grouping) -> tuple[Comparison | None, list[str]]:
        """The comparison, or None if no run is selected; and the warnings on its grouping."""
        if not (entries := self._sweep.selected(question.runs)):
            return None, []
        members = tuple((entry.name, IGNORE in entry.tags) for entry in entries)
        how = repr((question.by, question.over, question.each))
        key = (self._sweep.catalog.listed_at, members, how)
        if (kept := self._kept.pop(key, None)) is None:
            with collecting() as notes:
                over = question.over or likely_seeds(entries)
                kept = self._of(entries, over, question.by, question.each), notes
        self._kept = dict([*self._kept.items(), (key, kept)][-_MOST_KEPT:])
        return kept

    def singly(self, entries: list[Entry]) -> Comparison:
        return self._of(entries, SEED, None, True)

    def groups(self, question: Grouping) -> Answer:
        """In the order of `plot`'s legend, with the arguments that give `plot` these groups."""
        comparison, notes = self.comparison(question)
        if comparison is None:
            return {"groups": [], "words": []}
        for note in notes:
            warn(note)
        if question.by is None:
            _warn_of_guessed_seeds(comparison)
        keys = comparison.shown_keys
        groups = sorted(comparison.groups, key=lambda group: sort_key(group.params, keys))
        return {
            "groups": [
                {
                    "label": self._label(group.params, keys),
                    "params": [[key, cell(group.params[key])] for key in keys],
                    "runs": [entry.name for entry in group.entries],
                }
                for group in groups
            ],
            "words": [*self._words, *self._selecting(question)],
            "over": [] if comparison.over in (SEED, [SEED]) else list(comparison.over),
        }

    def _of(
        self, entries: list[Entry], over: str | list[str], by: list[str] | None, each: bool
    ) -> Comparison:
        self._sweep.feeds.listing.entries = entries
        return Comparison(self._sweep.feeds, over, by, unfinished=True, each=each)

    def _selecting(self, question: Grouping) -> list[str]:
        """`--where` if that picks these very runs, or else their names."""
        everything = self._sweep.entries
        names = [entry.name for entry in self._sweep.selected(question.runs)]
        if len(names) == len(everything):
            return []
        with suppress(LoggingError), collecting():
            if [entry.name for entry in matching(everything, question.where)] == names:
                return [f"--where={condition}" for condition in question.where]
        return [f"--only={name}" for name in names]


def _warn_of_guessed_seeds(comparison: Comparison) -> None:
    """Trainers number each launch, as in PPO_2, whether or not a setting has changed."""
    guessed = [
        entry.name
        for group in comparison.groups
        for entry in group.entries
        if len(group.entries) > 1 and entry.manifest is None and entry.path.is_dir()
        if not any(key in entry.params for key in listed(comparison.over))
    ]
    if guessed:
        warn(
            f"{few(guessed)} have no seed, and count as repeats because no param tells them "
            "apart. If they differ in a setting, press single runs"
        )

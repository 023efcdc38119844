"""The answers about all the runs: their table, their metrics' names, and their results."""

from collections.abc import Sequence
from secrets import token_hex

from composable_logs.analysis.catalog import Catalog
from composable_logs.analysis.entry import Entry, varying
from composable_logs.analysis.feeds import Feeds
from composable_logs.analysis.folding import folded
from composable_logs.analysis.groups import SEED, likely_seeds
from composable_logs.analysis.scoring import Scoring
from composable_logs.core.errors import ConfigError, LoggingError, warn
from composable_logs.ui import questions
from composable_logs.ui.cells import cell, some_notes
from composable_logs.ui.questions import Answer


class Sweep:
    """The runs that a catalog lists, as the page's table has them."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.feeds = catalog, Feeds(catalog)
        self._boot = token_hex(8)
        self._by_name: tuple[int, dict[str, Entry]] = (-1, {})
        self._scores: dict[tuple[str, str], dict[str, tuple[int, float | str | None]]] = {}

    @property
    def entries(self) -> list[Entry]:
        return self.catalog.listing.entries

    def entry(self, name: str) -> Entry:
        if name not in self._named():
            damage = self.catalog.listing.damaged.get(name)
            raise ConfigError(f"{name} cannot be read: {damage}" if damage else f"no run {name}")
        return self._named()[name]

    def selected(self, names: Sequence[str] | None) -> list[Entry]:
        """A run that has gone since the page was told of it is left out."""
        wanted = set(self._named() if names is None else names)
        return [entry for entry in self.entries if entry.name in wanted]

    def runs(self, question: questions.Changes) -> Answer:
        """All that the table needs, or only the rows that have changed since it asked."""
        catalog = self.catalog
        answer: Answer = {"boot": self._boot, "tick": catalog.tick}
        if question.boot == self._boot and question.since >= catalog.listed_at:
            changed = (e for e in self.entries if self.feeds.version(e) > question.since)
            return answer | {"changed": [*map(self._state, changed)]}
        keys = varying(self.entries)
        first = self.entries[0].params if self.entries else {}
        seeds = likely_seeds(self.entries) if self.entries else []
        columns = folded(self.entries, keys)
        return answer | {
            "roots": [*map(str, catalog.roots)],
            "keys": keys,
            "columns": sorted(columns, key=lambda key: key in (SEED, *seeds)),
            "seeds": seeds,
            "common": [[key, cell(value)] for key, value in first.items() if key not in keys],
            "runs": [
                self._state(entry) | {"params": [cell(entry.params.get(key)) for key in keys]}
                for entry in self.entries
            ],
            "damaged": [[name, error] for name, error in catalog.listing.damaged.items()],
            "listing_notes": some_notes(catalog.notes),
        }

    def metrics(self, question: questions.Selection) -> Answer:
        found = set[str]()
        for entry in self.selected(question.runs):
            found |= self.feeds.names(entry).numbers
            for note in self.feeds.trouble(entry):
                warn(note)
        return {"metrics": sorted(found)}

    def scores(self, question: questions.Scores) -> Answer:
        key, scoring = (question.metric, question.value), Scoring.checked(question.value)
        old, new = self._scores.get(key, {}), {}
        for entry in self.entries:
            version, score = old.get(entry.name, (-1, None))
            if version != (now := self.feeds.version(entry)):
                score = self._score(entry, question.metric, scoring)
            new[entry.name] = now, score
        self._scores[key] = new
        return {"scores": [[name, score] for name, (_, score) in new.items() if score is not None]}

    def has(self, entry: Entry, metric: str) -> bool:
        return metric in self.feeds.names(entry).numbers

    def _score(self, entry: Entry, metric: str, scoring: Scoring) -> float | str | None:
        try:
            series = self.feeds.one(entry, metric) if self.has(entry, metric) else None
        except (LoggingError, OSError) as error:
            warn(f"the run {entry.name} cannot be read: {error}")
            return None
        return cell(float(scoring.of(series))) if series else None

    def _state(self, entry: Entry) -> Answer:
        return {
            "name": entry.name,
            "version": self.feeds.version(entry),
            "status": entry.status,
            "step": entry.last_step,
            "axis": entry.axis,
            "tags": list(entry.tags),
        }

    def _named(self) -> dict[str, Entry]:
        if self._by_name[0] != self.catalog.listed_at:
            self._by_name = self.catalog.listed_at, {entry.name: entry for entry in self.entries}
        return self._by_name[1]

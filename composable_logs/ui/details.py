"""The answers about one run: its facts, attempts, code, landmarks and use of its machine."""

import math
from functools import lru_cache

from composable_logs.analysis import account
from composable_logs.analysis.entry import Entry
from composable_logs.analysis.landmarks import landmarks
from composable_logs.analysis.provenance import commands_to_repeat, provenance_of
from composable_logs.analysis.system import SystemUsage
from composable_logs.analysis.thinning import MOST_STRETCHES
from composable_logs.core.errors import ConfigError, LoggingError, warn
from composable_logs.core.text import shown
from composable_logs.external.run import ExternalRun
from composable_logs.run.manifest import Manifest
from composable_logs.ui import questions
from composable_logs.ui.cells import cell
from composable_logs.ui.questions import Answer
from composable_logs.ui.sweep import Sweep
from composable_logs.ui.traces import Trace, TraceSender

_MOST_CHECKPOINTS = 200


class Details:
    """What `show` tells of a run, and what its page has besides."""

    def __init__(self, sweep: Sweep, sender: TraceSender) -> None:
        self._sweep, self._sender = sweep, sender
        self._usage = lru_cache(maxsize=8)(SystemUsage)

    def run(self, question: questions.Run) -> Answer:
        entry = self._sweep.entry(question.run)
        names = self._sweep.feeds.names(entry)
        for note in self._sweep.feeds.trouble(entry):
            warn(note)
        answer = {
            "metrics": sorted(names.numbers),
            "media": sorted(names.media),
            "params": [[key, cell(value)] for key, value in entry.params.items()],
        }
        if isinstance(run := entry.origin, ExternalRun):
            facts = {"path": entry.path, "status": entry.status, "read from": [*run.sources]}
            return answer | {"facts": _texts(facts)}
        return answer | self._of_ours(entry, run)

    def code(self, question: questions.Code) -> Answer:
        entry = self._sweep.entry(question.run)
        run, number = entry.manifest, question.attempt
        if run is None or not 1 <= number <= len(run.attempts):
            raise ConfigError(f"{entry.name} has no attempt {number}")
        found = provenance_of(entry.path, run, number)
        return {
            "facts": _texts(account.origin_of(entry.path, run, number) | {"diff": None}),
            "diff": found["diff"] or "",
            "packages": _texts(found["packages"] or {}),
            "repeat": "\n".join(commands_to_repeat(entry.path, run, number)),
        }

    def marks(self, question: questions.Marks) -> Answer:
        entry, feeds = self._sweep.entry(question.run), self._sweep.feeds
        has_it = entry.manifest and self._sweep.has(entry, question.metric)
        if not has_it or (series := feeds.one(entry, question.metric)) is None:
            return {"marks": []}
        found = landmarks(entry, feeds.open(entry, 0).marks(), series, question.x == "time")
        saved = [mark for mark in found if mark.kind == "checkpoint"]
        every = math.ceil(len(saved) / _MOST_CHECKPOINTS) or 1
        kept = [*saved[::-every][::-1], *(mark for mark in found if mark.kind != "checkpoint")]
        return {"marks": [mark._asdict() for mark in kept]}

    def system(self, question: questions.System) -> Answer:
        usage = self._usage(self._sweep.entry(question.run).path)
        lines = usage.lines(question.name, question.window, MOST_STRETCHES)
        traces = (Trace("rank", f"rank {rank}", 1, *line) for rank, line in lines.items())
        return {
            "axis": "run_seconds",
            "limit": usage.limit(question.name),
            "traces": self._sender.send(traces, question.known),
        }

    def _of_ours(self, entry: Entry, run: Manifest) -> Answer:
        answer: Answer = {
            "facts": _texts(account.facts_of(entry, run)),
            "attempts": _table(account.ATTEMPT_COLUMNS, account.attempts(entry.path, run)),
            "scripts": _table(account.SCRIPT_COLUMNS, account.scripts(entry.path)),
            "errors": [
                {"attempt": number, **{key: shown(text) for key, text in attempt["error"].items()}}
                for number, attempt in enumerate(run.attempts, 1)
                if attempt.get("error")
            ],
            "system": self._usage(entry.path).names(),
            **self._family(run),
        }
        try:
            rows, best = account.checkpoints(self._sweep.feeds.open(entry, 0), run)
        except (LoggingError, OSError) as error:
            warn(f"the checkpoints of {entry.name} cannot be read: {error}")
            return answer
        latest = _table(account.CHECKPOINT_COLUMNS, rows[-_MOST_CHECKPOINTS:])
        return answer | {"checkpoints": latest | {"count": len(rows)}, "best": best}

    def _family(self, run: Manifest) -> Answer:
        """Its parent and forks, as far as they are among the listed runs."""
        ours = [(entry.name, entry.manifest) for entry in self._sweep.entries if entry.manifest]
        parent = (run.parent or {}).get("id")
        return {
            "parent": next((name for name, other in ours if other.id == parent), None),
            "forks": [
                [name, other.parent.get("epoch")]
                for name, other in ours
                if other.parent and other.parent.get("id") == run.id
            ],
        }


def _texts(facts: Answer) -> list[list[str]]:
    return [
        [key, ", ".join(map(str, value)) if isinstance(value, list) else str(value)]
        for key, value in facts.items()
        if value
    ]


def _table(columns: tuple[str, ...], rows: list[list[object]]) -> Answer:
    return {"columns": columns, "rows": [[*map(cell, row)] for row in rows]}

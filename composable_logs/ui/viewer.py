"""The one place where the page's questions are answered."""

from collections.abc import Callable, Sequence
from functools import partial
from threading import Lock
from typing import Any

from composable_logs.analysis.catalog import Catalog
from composable_logs.core.confinement import confined
from composable_logs.core.errors import ConfigError, collecting
from composable_logs.ui import questions
from composable_logs.ui.cells import some_notes
from composable_logs.ui.charts import Charts
from composable_logs.ui.details import Details
from composable_logs.ui.grouping import Grouper, Labeller
from composable_logs.ui.media import medium
from composable_logs.ui.questions import Answer
from composable_logs.ui.sweep import Sweep
from composable_logs.ui.traces import TraceSender


class Viewer:
    """The answerer of the page's questions, one at a time. It reads no file outside the roots."""

    def __init__(self, catalog: Catalog, label: Labeller, words: Sequence[str]) -> None:
        """`words` are the arguments that have `plot` find the catalog's runs."""
        self._catalog, self._lock = catalog, Lock()
        sweep, sender = Sweep(catalog), TraceSender()
        grouper, details = Grouper(sweep, label, words), Details(sweep, sender)
        self._topics: dict[str, tuple[type, Callable[[Any], Answer]]] = {
            "runs": (questions.Changes, sweep.runs),
            "metrics": (questions.Selection, sweep.metrics),
            "scores": (questions.Scores, sweep.scores),
            "groups": (questions.Grouping, grouper.groups),
            "chart": (questions.Chart, Charts(sweep, grouper, sender).chart),
            "run": (questions.Run, details.run),
            "code": (questions.Code, details.code),
            "marks": (questions.Marks, details.marks),
            "system": (questions.System, details.system),
            "medium": (questions.Medium, partial(medium, sweep)),
        }

    def answer(self, topic: str, question: object) -> Answer:
        """Its warnings are in `notes`. The runs are looked at anew only for the topic `runs`."""
        if topic not in self._topics:
            raise ConfigError(f"there is no topic {topic}")
        kind, answer = self._topics[topic]
        asked: object = questions.parsed(kind, question)
        with self._lock, confined(self._catalog.roots):
            if topic == "runs" or not self._catalog.tick:
                self._catalog.refresh()
            with collecting() as notes:
                found = answer(asked)
        return found | {"notes": some_notes(notes)}

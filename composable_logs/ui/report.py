"""A report: the page, with the answers to what it will ask put in beforehand."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from composable_logs.analysis.scoring import Pick
from composable_logs.core.errors import ConfigError, LoggingError, few, suggest, warn
from composable_logs.ui.page import whole_page
from composable_logs.ui.questions import Answer
from composable_logs.ui.viewer import Viewer

_MEDIA_BYTES = 25_000_000
_STEPS_OF_A_MEDIUM = 10


@dataclass(frozen=True)
class Settings:
    """What a report's reader cannot change, because no server is there to compute it."""

    by: list[str] | None
    over: list[str] | None
    statistic: str
    band: str
    smooth: float
    x: str


class _Answers:
    """A viewer's answers, by the topic and the words that tell one question from another.

    Many runs give the same answer, such as a diff, and then it is kept once.
    """

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._numbers: dict[str, int] = {}
        self._places: list[tuple[list[Any], int]] = []
        self.size = 0

    def ask(self, topic: str, words: Sequence[Any], **question: Any) -> Answer:
        try:
            answer = self._viewer.answer(topic, question)
        except (LoggingError, OSError) as error:
            answer = {"error": str(error)}
        self.put(topic, words, answer)
        return answer

    def put(self, topic: str, words: Sequence[Any], answer: Answer) -> None:
        if (text := json.dumps(answer)) not in self._numbers:
            self._numbers[text] = len(self._numbers)
            self.size += len(text)
        self._places.append(([topic, *words], self._numbers[text]))

    def as_json(self) -> Answer:
        return {"places": self._places, "answers": [*map(json.loads, self._numbers)]}


def report(
    viewer: Viewer,
    metrics: Sequence[str],
    settings: Settings,
    track: Callable[[Sequence[str], str], Iterable[str]],
) -> str:
    """The HTML. It has the metrics that are named, or all. `track` shows how far it has got."""
    answers = _Answers(viewer)
    listing = viewer.answer("runs", {})
    if not (names := [run["name"] for run in listing["runs"]]):
        causes = [*listing["listing_notes"], *(error for _, error in listing["damaged"])]
        raise LoggingError(
            ". ".join([f"no runs were found in {few(listing['roots'])}", *causes[:1]])
        )
    answers.put("runs", [], listing)
    found = viewer.answer("metrics", {})
    metrics = _chosen(metrics, found["metrics"])
    answers.put("metrics", [], found | {"metrics": metrics})
    groups = viewer.answer("groups", {"by": settings.by, "over": settings.over})
    answers.put("groups", [], groups)
    damaged = (f"{name} cannot be read: {error}" for name, error in listing["damaged"])
    for note in (*damaged, *listing["listing_notes"], *found["notes"], *groups["notes"]):
        warn(note)
    drawn = {}
    for metric in track(metrics, "metrics"):
        for each in (False, True):
            chart = answers.ask("chart", [metric, each], metric=metric, each=each, **vars(settings))
            for note in [] if each else chart.get("notes", [chart.get("error")]):
                warn(note)
        drawn[metric] = {trace["name"] for trace in chart.get("traces", ())}
        for value in get_args(Pick):
            answers.ask("scores", [metric, value], metric=metric, value=value)
    media = [
        (run, name)
        for run in track(names, "runs")
        for name in _run(answers, viewer, run, drawn, settings)
    ]
    _media(answers, media)
    return whole_page(answers.as_json() | {"settings": vars(settings)})


def _chosen(wanted: Sequence[str], known: list[str]) -> list[str]:
    for metric in wanted:
        if metric not in known:
            raise ConfigError(f"no run has the metric {metric}. {suggest(metric, known)}")
    return list(dict.fromkeys(wanted)) or known


def _run(
    answers: _Answers, viewer: Viewer, run: str, drawn: dict[str, set[str]], settings: Settings
) -> list[str]:
    """Returns the names of its media. `drawn` has the runs that each metric's chart has."""
    try:
        facts = viewer.answer("run", {"run": run})
    except (LoggingError, OSError) as error:
        answers.put("run", [run], {"error": str(error)})
        return []
    own = [metric for metric in facts["metrics"] if metric in drawn]
    answers.put("run", [run], facts | {"metrics": own})
    for metric in (metric for metric in own if run not in drawn[metric]):
        answers.ask("chart", [metric, run], metric=metric, runs=[run], each=True, **vars(settings))
    for metric in own if "attempts" in facts else ():
        answers.ask("marks", [run, metric], run=run, metric=metric, x=settings.x)
    for number, _ in enumerate(facts.get("attempts", {}).get("rows", ()), 1):
        answers.ask("code", [run, number], run=run, attempt=number)
    for name in facts.get("system", ()):
        answers.ask("system", [run, name], run=run, name=name)
    return list(facts["media"])


def _media(answers: _Answers, media: list[tuple[str, str]]) -> None:
    """The last value of each comes first, and then earlier ones while there is room."""
    limit = answers.size + _MEDIA_BYTES
    earlier = dict[tuple[str, str], list[int]]()
    for turn in range(_STEPS_OF_A_MEDIUM):
        for run, name in media:
            if answers.size > limit:
                warn(f"the report holds {_MEDIA_BYTES // 10**6} MB of media, and no more of it")
                return
            if turn == 0:
                last = answers.ask("medium", [run, name], run=run, name=name).get("index", 0)
                spread = np.linspace(0, last, _STEPS_OF_A_MEDIUM).round().astype(int)
                earlier[run, name] = sorted(set(spread.tolist()) - {last})
            elif earlier[run, name]:
                index = earlier[run, name].pop()
                answers.ask("medium", [run, name], run=run, name=name, index=index)

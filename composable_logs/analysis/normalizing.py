"""Each task's low and high score, from a mapping, a CSV file or a YAML file."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from composable_logs.analysis.aliases import Aliases
from composable_logs.core.errors import ConfigError, suggest
from composable_logs.core.options import PathText
from composable_logs.external.tables import is_number
from composable_logs.readers.sheet import plain, read_sheet

Normalize: TypeAlias = Mapping[Any, Any] | PathText
_TITLES = (
    ("low", "high"),
    ("random", "human"),
    ("min", "max"),
    ("random", "expert"),
    ("worst", "best"),
)
_MOST_BYTES = 1 << 24


class Ranges:
    """The scores that count as 0 and as 1 on each task."""

    def __init__(self, given: Normalize, aliases: Aliases) -> None:
        self._place = "normalize"
        if isinstance(given, str | os.PathLike):
            self._place, pairs = str(given), _in_file(Path(given).expanduser())
        elif isinstance(given, Mapping):
            pairs = iter(given.items())
        else:
            raise ConfigError(f"normalize must map tasks to two scores, or be a file: {given!r}")
        self._ranges: dict[str, list[Any]] = {}
        for task, scores in pairs:
            parts = task if isinstance(task, tuple) else [task]
            name = task_name([aliases(part) if isinstance(part, str) else part for part in parts])
            self._ranges.setdefault(name, []).append(scores)

    def of(self, task: str) -> tuple[float, float]:
        """A task's low and high score. They are checked here, so other rows may be anything."""
        alike = [name for name in self._ranges if plain(name) == plain(task)]
        if task not in self._ranges and len(alike) != 1:
            hint = suggest(task, self._ranges)
            raise ConfigError(f"{self._place} has no scores for the task {task!r}. {hint}")
        given = self._ranges[task if task in self._ranges else alike[0]]
        if len(found := {self._checked(task, scores) for scores in given}) > 1:
            raise ConfigError(f"{self._place} has the task {task!r} twice, with different scores")
        return found.pop()

    def _checked(self, task: str, scores: Any) -> tuple[float, float]:
        try:
            pair = _by_title(scores) if isinstance(scores, Mapping) else scores
            low, high = map(float, [] if isinstance(pair, str) else pair)
            if math.isfinite(high - low) and low != high:
                return low, high
        except (TypeError, ValueError):
            pass
        raise ConfigError(
            f"{self._place}: the task {task!r} needs two different numbers, low and high, and has "
            f"{scores!r:.100}"
        )


def task_name(values: Sequence[Any]) -> str:
    """For a task that several params name, their values with a slash between them."""
    return "/".join(map(str, values))


def _by_title(scores: Mapping[Any, Any]) -> list[Any]:
    """Two scores whose titles say nothing are taken in their order."""
    found = {plain(str(title)): score for title, score in scores.items()}
    for titles in _TITLES:
        named = [[t for t in found if word in t.split("_")] for word in titles]
        if all(len(matches) == 1 for matches in named):
            return [found[matches[0]] for matches in named]
    return list(found.values())


def _in_file(path: Path) -> Iterator[tuple[Any, Any]]:
    if not path.is_file():
        raise ConfigError(f"there is no file {path} to normalize by")
    if path.stat().st_size > _MOST_BYTES:
        raise ConfigError(f"{path} is too large for a list of tasks: {_MOST_BYTES:,} bytes at most")
    return _in_yaml(path) if path.suffix.lower() in (".yaml", ".yml", ".json") else _in_csv(path)


def _in_csv(path: Path) -> Iterator[tuple[Any, Any]]:
    def is_first(cells: list[str]) -> bool:
        return sum(map(bool, cells)) > 2

    rows = read_sheet(path.read_bytes(), path, is_first, "row of a task and two scores").cells
    has_header = not any(map(is_number, rows[0][-2:]))
    header, rows = (rows[0], rows[1:]) if has_header else (range(rows.shape[1]), rows)
    # pandas writes its index first, under no title.
    used = [
        i for i, title in enumerate(header) if title != "" or not all(map(is_number, rows[:, i]))
    ]
    task = next((i for i in used if not any(map(is_number, rows[:, i]))), used[0])
    for row in rows:
        yield row[task], {header[i]: row[i] for i in used if i != task}


def _in_yaml(path: Path) -> Iterator[tuple[Any, Any]]:
    """From its nodes, so that a task named `no` stays text, and one that comes twice is seen."""
    try:
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} is no valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(root, yaml.MappingNode):
        raise ConfigError(f"{path} must have a line for each task, such as: pong: [-20.7, 14.6]")

    def text(node: yaml.Node) -> str:
        return str(node.value) if isinstance(node, yaml.ScalarNode) else "..."

    for task, scores in root.value:
        if isinstance(scores, yaml.MappingNode):
            yield text(task), {text(title): text(score) for title, score in scores.value}
        else:
            is_list = isinstance(scores, yaml.SequenceNode)
            yield text(task), [*map(text, scores.value)] if is_list else text(scores)

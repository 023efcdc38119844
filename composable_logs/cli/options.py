"""The arguments and options that several commands share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from composable_logs.analysis.index import Entry, rank, scan
from composable_logs.cli.tables import Format, shown
from composable_logs.cli.terminal import track
from composable_logs.core.errors import ConfigError, LoggingError, suggest

Roots = Annotated[
    list[Path] | None,
    Argument(metavar="ROOT", help="Directories with runs at any depth.", show_default="logs"),
]
RunDir = Annotated[Path, Argument(metavar="RUN", help="A run's directory.", show_default=False)]
Where = Annotated[
    list[str] | None,
    Option(metavar="KEY=A[,B]", help="Only runs whose param has such a value. May be repeated."),
]
Source = Annotated[
    str | None,
    Option(metavar="CHILD", help="The backend whose records to use.", show_default="the journal"),
]
Form = Annotated[
    Format | None,
    Option(
        "--format",
        "-f",
        metavar="FORMAT",
        help="table, csv, json, markdown or latex. By default, what the --output file's name says.",
    ),
]
Output = Annotated[Path | None, Option("--output", "-o", help="Write to this file.")]
ConfigDirs = Annotated[
    list[Path] | None,
    Option("--config-dir", "-cd", help="A folder with preset/ or logger/. May be repeated."),
]


def select(
    roots: Sequence[Path] | None, where: Sequence[str] | None
) -> tuple[list[Entry], dict[str, str]]:
    """The runs that the arguments name, and the damaged ones."""
    entries, damaged = scan(roots or ["logs"], lambda paths: track(paths, "Listing"))
    if not entries:
        raise LoggingError("none of the runs can be read")
    for condition in where or ():
        key, equals, text = condition.partition("=")
        if not equals:
            raise BadParameter(f"{condition!r} is not KEY=VALUE", param_hint="--where")
        known = {name for entry in entries for name in entry.params}
        if key not in known:
            raise ConfigError(f"the runs have no param {key!r}. {suggest(key, known)}")
        words = {text, *text.split(",")}
        allowed = {*map(rank, words), *(rank(_parsed(word)) for word in words)}
        held = [shown(entry.params.get(key)) for entry in entries]
        entries = [entry for entry in entries if rank(entry.params.get(key)) in allowed]
        if not entries:
            raise ConfigError(f"no run has {condition}. {suggest(text, held)}")
    return entries, damaged


def _parsed(word: str) -> object:
    for parse in (json.loads, float):
        try:
            return parse(word)
        except ValueError:
            continue
    return word

"""The arguments and options that several commands share."""

import json
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from composable_logs.analysis.aliases import Aliases
from composable_logs.analysis.entry import Entry, rank
from composable_logs.analysis.index import Listing, scan
from composable_logs.cli.tables import Format, shown
from composable_logs.cli.terminal import track
from composable_logs.core.errors import ConfigError, LoggingError, few, suggest, warn
from composable_logs.run.manifest import FILE_NAME, run_dirs

if TYPE_CHECKING:
    from composable_logs.analysis.reading import MetricReader

Roots = Annotated[
    list[Path] | None,
    Argument(
        metavar="ROOT",
        help="Directories with runs at any depth, or CSV files.",
        show_default="logs",
    ),
]
RunDir = Annotated[Path, Argument(metavar="RUN", help="A run's directory.", show_default=False)]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=A[,B]",
        help="Only runs whose param, tag or status has such a value. May be repeated.",
    ),
]
Source = Annotated[
    str | None,
    Option(metavar="CHILD", help="The backend whose records to use.", show_default="the journal"),
]
Alias = Annotated[
    list[str] | None,
    Option(
        metavar="OLD=NEW",
        help="Two names of one metric, param or value, as in Pong-v5=pong. May be repeated.",
    ),
]
Pattern = Annotated[
    list[str] | None,
    Option(
        metavar="PATH",
        help="Params from the end of the paths of other tools' runs, such as {algo}/{env}/{seed}. "
        "May be repeated.",
    ),
]
Form = Annotated[
    Format | None,
    Option(
        "--format",
        "-f",
        metavar="FORMAT",
        case_sensitive=False,
        help="table, csv, json, markdown or latex. By default, what the --output file's name says.",
    ),
]
Output = Annotated[Path | None, Option("--output", "-o", help="Write to this file.")]
ConfigDirs = Annotated[
    list[Path] | None,
    Option("--config-dir", "-cd", help="A folder with preset/ or logger/. May be repeated."),
]

#: What `--where` takes besides params. If a param has such a name, these go by `run.<name>`.
_OF_EVERY_RUN: dict[str, Callable[[Entry], list[str]]] = {
    "tag": lambda entry: entry.tags,
    "status": lambda entry: [entry.status],
}


def select(
    roots: Sequence[Path] | None,
    where: Sequence[str] | None,
    alias: Sequence[str] | None,
    pattern: Sequence[str] | None,
    *,
    quietly: bool = False,
) -> Listing:
    """The runs that the arguments name."""
    progress = iter if quietly else partial(track, description="Listing")
    listing = scan(roots or ["logs"], aliases_in(alias), pattern, progress)
    listing.entries = _matching(listing.entries, where or ())
    return listing


def aliases_in(options: Sequence[str] | None) -> Aliases:
    pairs: dict[str, str] = {}
    for option in options or ():
        old, _, new = map(str.strip, option.partition("="))
        if not old or not new or pairs.setdefault(old, new) != new:
            raise BadParameter(
                f"{option!r} is not OLD=NEW, with each OLD once", param_hint="--alias"
            )
    return Aliases(pairs)


def reader_of(listing: Listing, source: str | None) -> "MetricReader":
    from composable_logs.analysis.reading import MetricReader

    return MetricReader(listing, source, track)


def _matching(entries: list[Entry], conditions: Sequence[str]) -> list[Entry]:
    for condition in conditions:
        key, equals, text = condition.partition("=")
        if not equals:
            raise BadParameter(f"{condition!r} is not KEY=VALUE", param_hint="--where")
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
    if lacking and rank(None) not in allowed:
        warn(f"{few(lacking)} have no param {key}, so --where {condition} leaves them out")
    entries = [entry for entry in entries if rank(entry.params.get(key)) in allowed]
    if not entries:
        raise ConfigError(f"no run has {condition}. {suggest(text, held)}")
    met = {rank(entry.params.get(key)) for entry in entries}
    if met.isdisjoint(_readings(text)):
        for word in words:
            if met.isdisjoint(_readings(word)):
                warn(f"no run has {key}={word}. {suggest(word, held)}")
    return entries


def _readings(word: str) -> set[tuple[int, Hashable]]:
    """`1` may be a param's text or its number."""
    return {rank(word), rank(_parsed(word))}


def run_directory(path: Path) -> Path:
    """A run's directory; given the directory above by mistake, the error names some runs in it."""
    path = path.expanduser().resolve()
    if not (path / FILE_NAME).is_file() and (inside := list(run_dirs(path, deep=True))):
        raise LoggingError(f"{path} is not a run, but holds {len(inside)}, such as {inside[-1]}")
    return path


def _parsed(word: str) -> object:
    for parse in (json.loads, float):
        try:
            return parse(word)
        except ValueError:
            continue
    return word

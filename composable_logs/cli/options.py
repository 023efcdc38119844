"""The arguments and options that several commands share."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from composable_logs.analysis.aliases import Aliases
from composable_logs.analysis.index import Listing, scan
from composable_logs.analysis.selecting import matching
from composable_logs.bucket.address import Address
from composable_logs.bucket.copies import Depth, shown_as
from composable_logs.bucket.trees import fetched
from composable_logs.cli.tables import Format
from composable_logs.cli.terminal import track
from composable_logs.core.errors import LoggingError
from composable_logs.run.manifest import FILE_NAME, run_dirs

if TYPE_CHECKING:
    from composable_logs.analysis.reading import MetricReader

Roots = Annotated[
    list[Path] | None,
    Argument(
        metavar="ROOT",
        help="Directories or s3:// addresses with runs at any depth, or CSV files.",
        show_default="logs",
    ),
]
RunDir = Annotated[
    Path, Argument(metavar="RUN", help="A run's directory or address.", show_default=False)
]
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


def select(
    roots: Sequence[Path] | None,
    where: Sequence[str] | None,
    alias: Sequence[str] | None,
    pattern: Sequence[str] | None,
    *,
    quietly: bool = False,
    depth: Depth = Depth.RECORDS,
) -> Listing:
    """The runs that the arguments name."""
    progress = iter if quietly else partial(track, description="Listing")
    listing = scan(roots or ["logs"], aliases_in(alias), pattern, progress, depth)
    listing.entries = matching(listing.entries, conditions_in(where))
    return listing


def conditions_in(options: Sequence[str] | None) -> Sequence[str]:
    for option in options or ():
        if "=" not in option:
            raise BadParameter(f"{option!r} is not KEY=VALUE", param_hint="--where")
    return options or ()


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


def run_directory(path: Path) -> Path:
    """A run's directory; given the directory above by mistake, the error names some runs in it."""
    given, path = Address.parse(path), fetched(path, Depth.HEADS).expanduser().resolve()
    if not (path / FILE_NAME).is_file() and (inside := list(run_dirs(path, deep=True))):
        one = shown_as(inside[-1])
        raise LoggingError(f"{given or path} is not a run, but holds {len(inside)}, such as {one}")
    return path

"""`tag` and `note`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from composable_logs.bucket.tags import edit_tags
from composable_logs.cli.options import RunDir, run_directory
from composable_logs.cli.terminal import say
from composable_logs.core.errors import printable
from composable_logs.run.manifest import Manifest
from composable_logs.run.redact import Redactor
from composable_logs.run.secrets import Secrets
from composable_logs.run.tags import Tags, as_tags


def tag(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs' directories or addresses.")],
    add: Annotated[
        list[str] | None,
        Option(metavar="TAG", help="May be repeated. `ignore` leaves a run out of comparisons."),
    ] = None,
    remove: Annotated[list[str] | None, Option(metavar="TAG", help="May be repeated.")] = None,
) -> None:
    """Add tags to runs or remove them, also while they run. With neither, list their tags."""
    added, removed = as_tags(add or [], "--add"), as_tags(remove or [], "--remove")
    for directory in [_checked(run) for run in runs]:  # a slip in one name changes no run
        if added or removed:
            edit_tags(directory, lambda tags: tags.change(added, removed))
        say(printable(f"{directory.name}: {', '.join(Tags.read(directory).tags) or 'no tags'}"))


def note(
    run: RunDir,
    text: Annotated[str | None, Argument(help="It replaces the note, and '' removes it.")] = None,
) -> None:
    """Set a run's note, also while it runs. With no text, print the note."""
    directory = _checked(run)
    if text is None:
        say(Tags.read(directory).note or "")
        return
    new = Redactor(Secrets()).text(text) or None
    before = edit_tags(directory, lambda tags: setattr(tags, "note", new)).note
    if before and before != new:
        say(f"It replaces: {before}")


def _checked(run: Path) -> Path:
    Manifest.read(directory := run_directory(run))
    return directory

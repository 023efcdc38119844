"""Results go to standard output; messages and progress go to standard error."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from composable_logs.core.errors import printable

Item = TypeVar("Item")


def say(text: str = "") -> None:
    print(_harmless(text))


def tell(text: str) -> None:
    sys.stdout.flush()  # so that the two keep their order in one file
    print(_harmless(text), file=sys.stderr)


def _harmless(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def terminal_width() -> int | None:
    """None in a pipe, unless `COLUMNS` is set."""
    is_known = sys.stdout.isatty() or os.environ.get("COLUMNS", "").isdecimal()
    return shutil.get_terminal_size().columns if is_known else None


def track(items: Iterable[Item], description: str = "Reading") -> Iterable[Item]:
    """A progress bar that goes away when it is done. Only on a terminal, and not for a few runs."""
    if not sys.stderr.isatty() or (isinstance(items, Sequence) and len(items) < 2):
        return items
    from rich import console, progress

    return progress.track(items, description, console=console.Console(stderr=True), transient=True)

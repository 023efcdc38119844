"""The commands, and how errors and warnings reach the terminal.

A command imports what it needs when it runs: `--help` and `runs` do not wait for pandas or Hydra.
"""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from composable_logs.cli.aggregate import aggregate
from composable_logs.cli.best import best
from composable_logs.cli.compare import compare
from composable_logs.cli.configs import check, presets
from composable_logs.cli.download import download
from composable_logs.cli.plot import plot
from composable_logs.cli.replay import replay
from composable_logs.cli.runs import runs
from composable_logs.cli.show import show
from composable_logs.cli.sync import sync
from composable_logs.cli.tags import note, tag
from composable_logs.cli.terminal import tell
from composable_logs.cli.ui import report, ui
from composable_logs.core.errors import LoggingError, LoggingWarning

app = typer.Typer(
    help="Look at runs, compare them, and check logging configs.",
    epilog="Exit codes: 0 done, perhaps with warnings; 1 it could not be done; 2 wrong usage.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_OF_RUNS = (runs, show, tag, note, best, compare, plot, aggregate, ui, report)
for command in (*_OF_RUNS, replay, sync, download, check, presets):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `composable-logs` command with `arguments`, or else with those in `sys.argv`.

    It ends by raising `SystemExit`: with 0 when done, 1 if that was not possible, and 2 for wrong
    usage. Results go to standard output, and warnings and errors to standard error.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", LoggingWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="composable-logs")
        except (LoggingError, OSError) as error:
            tell(f"error: {error}")
            sys.exit(1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"warning: {message}")

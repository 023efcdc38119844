"""`show`."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from composable_logs.analysis import account
from composable_logs.analysis.entry import read_entry
from composable_logs.analysis.provenance import commands_to_repeat
from composable_logs.bucket.copies import Depth, deepen
from composable_logs.cli.options import Alias, Pattern, RunDir, Source, aliases_in, run_directory
from composable_logs.cli.tables import Table
from composable_logs.cli.terminal import say
from composable_logs.core.errors import ConfigError, printable
from composable_logs.core.record import series_name
from composable_logs.core.text import shown
from composable_logs.external.finding import only_run_at
from composable_logs.run.manifest import Manifest
from composable_logs.run.params import flat_params

if TYPE_CHECKING:
    from composable_logs.analysis.run import LoadedRun

_MOST_CHECKPOINTS = 10


def show(
    run: RunDir,
    source: Source = None,
    every: Annotated[
        bool, Option("--all", help="List every checkpoint, not the last ten.")
    ] = False,
    attempt: Annotated[
        int | None,
        Option(metavar="N", help="Whose code and error to show.", show_default="the last"),
    ] = None,
    alias: Alias = None,
    pattern: Pattern = None,
) -> None:
    """Show one run: where it came from, its attempts and checkpoints, and why it failed."""
    from composable_logs.analysis.run import LoadedExternalRun, LoadedRun

    path, aliases = run_directory(run), aliases_in(alias)
    if external := only_run_at(path):
        if attempt is not None:
            raise ConfigError(f"{path} is another tool's run, and has no attempts")
        other = LoadedExternalRun(external, source, aliases, pattern)
        _show_facts({"run": path, "sources": ", ".join(external.sources)})
        _show_params(other.params)
        _show_latest(other)
        return
    deepen(path, Depth.MEDIA)
    entry = read_entry(path, run.name)
    manifest = entry.manifest
    assert manifest is not None
    if attempt is not None and not 1 <= attempt <= len(manifest.attempts):
        raise ConfigError(f"{entry.path} has attempts 1 to {len(manifest.attempts)}, not {attempt}")
    number = attempt or manifest.last_active()
    _show_facts(account.facts_of(entry, manifest) | account.origin_of(entry.path, manifest, number))
    if commands := commands_to_repeat(entry.path, manifest, number):
        say(f"\nTo launch attempt {number} again")
        say("\n".join(f"  {printable(line)}" for line in commands))
    _show_params(manifest.params)
    _section("Attempts", account.ATTEMPT_COLUMNS, account.attempts(path, manifest))
    if scripts := account.scripts(path):
        _section("Appended by", account.SCRIPT_COLUMNS, scripts)
    _show_checkpoints(path, manifest, every)
    _show_latest(LoadedRun(path, source, aliases))
    if error := manifest.attempts[attempt - 1].get("error") if attempt else manifest.error():
        say(f"\nError\n{error['traceback'].rstrip()}")


def _show_facts(facts: Mapping[str, Any]) -> None:
    for title, fact in facts.items():
        if fact:
            say(f"{title:<12}{printable(str(fact))}")


def _show_params(params: Mapping[str, Any]) -> None:
    rows = [[key, shown(value)] for key, value in flat_params(params).items()]
    _section("Params", ["param", "value"], rows)


def _section(title: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    table = Table(columns, rows, rounded=["value"], digits=6)
    say(f"\n{title}\n{table.table()}" if rows else f"\n{title}: none")


def _show_checkpoints(directory: Path, run: Manifest, every: bool) -> None:
    from composable_logs.readers.stored import StoredRun

    rows, best = account.checkpoints(StoredRun(directory, run), run)
    latest = rows if every else rows[-_MOST_CHECKPOINTS:]
    title = "Checkpoints" + (f" (the last {len(latest)} of {len(rows)})" * (latest != rows))
    _section(title, account.CHECKPOINT_COLUMNS, latest)
    if best:
        say(printable(best))


def _show_latest(run: "LoadedRun") -> None:
    """At each series' highest step, since a result may have been appended at an earlier one."""
    rows = []
    for rank, series in run._all_series:
        name = series_name(series.scope, series.name) + (f" (rank {rank})" if rank else "")
        step = int(series.steps.max())
        value = series.values[series.steps == step].tolist()[-1]
        if isinstance(value, str):
            value = account.cut(value)
        elif not isinstance(value, float):
            value = f"<{type(value).__name__.lower()}>"
        elif value.is_integer() and abs(value) < 2**53:
            value = int(value)
        rows.append([name, value, step, series.axis])
    _section("Latest values", ["metric", "value", "step", "axis"], sorted(rows, key=itemgetter(0)))

"""`runs` and `show`."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from composable_logs.analysis.index import Entry, read_entry, titles, varying
from composable_logs.cli.options import Form, Output, Roots, RunDir, Source, Where, select
from composable_logs.cli.tables import Table, shown
from composable_logs.cli.terminal import say, tell
from composable_logs.core.errors import LoggingError, printable
from composable_logs.core.record import series_name
from composable_logs.run.manifest import FILE_NAME, run_dirs
from composable_logs.run.params import flat_params

_MOST_CHECKPOINTS = 10


def runs(
    roots: Roots = None, where: Where = None, form: Form = None, output: Output = None
) -> None:
    """List runs, with their status, their progress and the params that differ."""
    entries, damaged = select(roots, where)
    head = ["run", "status", "last_step", "axis"]
    params = titles(varying(entries), head)
    rows = [[e.name, e.status, e.last_step, e.axis, *map(e.params.get, params)] for e in entries]
    Table([*head, *params.values()], rows).write(form, output)
    counts = Counter[str](entry.status for entry in entries) + Counter(damaged=len(damaged))
    tell(", ".join(f"{count} {status}" for status, count in counts.most_common()))


def show(
    run: RunDir,
    source: Source = None,
    every: Annotated[
        bool, Option("--all", help="List every checkpoint, not the last ten.")
    ] = False,
) -> None:
    """Show one run: its params, attempts, checkpoints and latest values."""
    entry = read_entry(run_directory(run), run.name)
    manifest = entry.manifest
    facts = {
        "run": entry.path,
        "status": entry.status,
        "git commit": manifest.git_commit,
        "overrides": " ".join(manifest.overrides),
        "sweep": manifest.sweep and f"job {manifest.sweep['job']} of {manifest.sweep['dir']}",
        "backends": ", ".join(manifest.children),
    }
    for title, fact in facts.items():
        if fact:
            say(f"{title:<12}{printable(str(fact))}")
    params = [[key, shown(value)] for key, value in flat_params(manifest.params).items()]
    _section("Params", ["param", "value"], params)
    _section("Attempts", ["#", "started", "ended", "status", "host", "notes"], _attempts(entry))
    marks = _checkpoints(entry)
    latest = marks if every else marks[-_MOST_CHECKPOINTS:]
    title = "Checkpoints" + (f" (the last {len(latest)} of {len(marks)})" * (latest != marks))
    _section(title, ["epoch", "env_step", "gradient_step", "saved", "path"], latest)
    _section("Latest values", ["metric", "value", "step", "axis"], _latest(entry, source))


def run_directory(path: Path) -> Path:
    """A run's directory; given the directory above by mistake, the error names some runs in it."""
    path = path.expanduser().resolve()
    if not (path / FILE_NAME).is_file() and (inside := list(run_dirs(path, deep=True))):
        raise LoggingError(f"{path} is not a run, but holds {len(inside)}, such as {inside[-1]}")
    return path


def _section(title: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    table = Table(columns, rows, rounded=["value"], digits=6)
    say(f"\n{title}\n{table.table()}" if rows else f"\n{title}: none")


def _moment(seconds: float | None) -> str | None:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}" if seconds else None


def _attempts(entry: Entry) -> list[list[Any]]:
    rows, attempts = [], entry.manifest.attempts
    for number, attempt in enumerate(attempts, 1):
        mark = attempt.get("restored")
        notes = [f"resumed from epoch {mark['epoch']}"] if mark else []
        for key, change in attempt.get("changed_params", {}).items():
            notes.append(f"{key} changed from {shown(change['from'])} to {shown(change['to'])}")
        for gap in attempt.get("gaps", ()):
            notes.append(f"{gap['child']} missed {gap['records']} records ({gap['error']})")
        status = entry.status if number == len(attempts) else attempt.get("status")
        moments = _moment(attempt.get("started")), _moment(attempt.get("ended"))
        rows.append([number, *moments, status, attempt.get("host"), "; ".join(notes)])
    return rows


def _checkpoints(entry: Entry) -> list[list[Any]]:
    from composable_logs.readers.stored import StoredRun

    marks = StoredRun(entry.path, entry.manifest).marks()
    rows = []
    for mark in marks:
        deleted = mark.path_in_run and not (entry.path / mark.path_in_run).exists()
        path = f"{mark.path_in_run} (no longer kept)" if deleted else mark.path_in_run or mark.path
        rows.append([*mark.counters, _moment(mark.wall_time), path])
    return rows


def _latest(entry: Entry, source: str | None) -> list[list[Any]]:
    from composable_logs.analysis.run import LoadedRun

    rows = []
    for rank, series in LoadedRun(entry.path, source)._all_series:
        name = series_name(series.scope, series.name) + (f" (rank {rank})" if rank else "")
        (value,) = series.values[-1:].tolist()
        if isinstance(value, str):
            value = value if len(value) <= 60 else f"{value[:57]}..."
        elif not isinstance(value, float):
            value = f"<{type(value).__name__.lower()}>"
        elif value.is_integer() and abs(value) < 2**53:
            value = int(value)
        rows.append([name, value, int(series.steps[-1]), series.axis])
    return sorted(rows, key=lambda row: row[0])

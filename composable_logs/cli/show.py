"""`show`."""

import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any

from typer import Option

from composable_logs.analysis.index import Entry, read_entry
from composable_logs.analysis.provenance import commands_to_repeat, provenance_of
from composable_logs.cli.options import RunDir, Source, run_directory
from composable_logs.cli.tables import Table, shown
from composable_logs.cli.terminal import say
from composable_logs.core.errors import ConfigError, printable
from composable_logs.core.record import series_name
from composable_logs.run import code, output_log
from composable_logs.run.params import flat_params
from composable_logs.run.tags import Tags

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
) -> None:
    """Show one run: where it came from, its attempts and checkpoints, and why it failed."""
    entry = read_entry(run_directory(run), run.name)
    manifest = entry.manifest
    if attempt is not None and not 1 <= attempt <= len(manifest.attempts):
        raise ConfigError(f"{entry.path} has attempts 1 to {len(manifest.attempts)}, not {attempt}")
    number = attempt or manifest.last_active()
    for title, fact in (_facts(entry) | _origin(entry, number)).items():
        if fact:
            say(f"{title:<12}{printable(str(fact))}")
    if commands := commands_to_repeat(entry.path, manifest, number):
        say(f"\nTo launch attempt {number} again")
        say("\n".join(f"  {printable(line)}" for line in commands))
    params = [[key, shown(value)] for key, value in flat_params(manifest.params).items()]
    _section("Params", ["param", "value"], params)
    _section("Attempts", ["#", "started", "ended", "status", "host", "notes"], _attempts(entry))
    if scripts := _scripts(entry):
        _section("Appended by", ["started", "status", "user", "epoch", "command", "notes"], scripts)
    _show_checkpoints(entry, every)
    _section("Latest values", ["metric", "value", "step", "axis"], _latest(entry, source))
    if error := manifest.attempts[attempt - 1].get("error") if attempt else manifest.error():
        say(f"\nError\n{error['traceback'].rstrip()}")


def _facts(entry: Entry) -> dict[str, Any]:
    manifest, tags, output = (
        entry.manifest,
        Tags.read(entry.path),
        entry.path / output_log.FILE_NAME,
    )
    return {
        "run": entry.path,
        "status": entry.status,
        "tags": ", ".join(tags.tags),
        "note": tags.note,
        "parent": manifest.parent and _parent(manifest.parent),
        "overrides": " ".join(manifest.overrides),
        "sweep": manifest.sweep and f"job {manifest.sweep['job']} of {manifest.sweep['dir']}",
        "backends": ", ".join(manifest.children),
        "output": output if output.is_file() else None,
    }


def _parent(parent: Mapping[str, Any]) -> str:
    axes = ("epoch", "env_step", "gradient_step", "step")
    steps = ", ".join(f"{axis} {parent[axis]}" for axis in axes if parent.get(axis) is not None)
    return f"{parent['path']}, at {steps}"


def _origin(entry: Entry, number: int) -> dict[str, Any]:
    known, attempt = (
        provenance_of(entry.path, entry.manifest, number),
        entry.manifest.attempts[number - 1],
    )
    diff = code.diff_file(entry.path, number) if known["diff"] else None
    is_dirty = ", with uncommitted changes" * bool(known["git_dirty"])
    packages = known["packages"] and f", with {len(known['packages'])} packages"
    return {
        "user": known["user"] and f"{known['user']} on {known['host']}",
        "job": known["scheduler_job"],
        "command": known["command"],
        "directory": attempt.get("cwd"),
        "python": known["python"] and f"{known['python']}{packages or ''}",
        "git commit": known["git_commit"] and f"{known['git_commit']}{is_dirty}",
        "diff": "; ".join(str(part) for part in (diff, attempt.get("diff_shortfall")) if part),
    }


def _section(title: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    table = Table(columns, rows, rounded=["value"], digits=6)
    say(f"\n{title}\n{table.table()}" if rows else f"\n{title}: none")


def _moment(seconds: float | None) -> str | None:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}" if seconds else None


def _cause(facts: Mapping[str, Any]) -> list[str]:
    error = facts.get("error")
    return [_cut(f"{error['type']}: {error['message']}".removesuffix(": "))] if error else []


def _cut(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."


def _attempts(entry: Entry) -> list[list[Any]]:
    rows = []
    for number, attempt in enumerate(entry.manifest.attempts, 1):
        mark, status = attempt.get("restored"), entry.manifest.attempt_status(number, entry.path)
        how = "forked" if number == 1 and entry.manifest.parent else "resumed"
        notes = [f"{how} from epoch {mark['epoch']}"] if mark else []
        notes += ["logged nothing"] * bool(attempt.get("idle"))
        changed = {} if attempt.get("idle") else attempt.get("changed_params", {})
        if how == "forked" and entry.manifest.parent:
            changed = entry.manifest.parent.get("changed_params", {})
        for key, change in changed.items():
            notes.append(f"{key} changed from {shown(change['from'])} to {shown(change['to'])}")
        for gap in attempt.get("gaps", ()):
            notes.append(f"{gap['child']} missed {gap['records']} records ({gap['error']})")
        if status != "running" and not attempt.get("ended") and attempt.get("alive"):
            notes.append(f"killed, last alive at {_moment(attempt['alive'])}")
        moments = _moment(attempt.get("started")), _moment(attempt.get("ended"))
        rows.append(
            [number, *moments, status, attempt.get("host"), "; ".join(notes + _cause(attempt))]
        )
    return rows


def _scripts(entry: Entry) -> list[list[Any]]:
    from composable_logs.journal import appended, history

    rows = []
    for facts in map(appended.script_facts, appended.script_dirs(entry.path / history.DIR_NAME)):
        status = facts["status"] if facts.get("ended") else "not closed"
        notes = "; ".join([*filter(None, [facts.get("note")]), *_cause(facts)])
        command = _cut(shlex.join(facts.get("command", ())))
        rows.append(
            [
                _moment(facts.get("started")),
                status,
                facts.get("user"),
                facts.get("epoch"),
                command,
                notes,
            ]
        )
    return rows


def _show_checkpoints(entry: Entry, every: bool) -> None:
    from composable_logs.readers.stored import StoredRun
    from composable_logs.restore.lookup import best_of, with_a_checkpoint

    stored, rule = StoredRun(entry.path, entry.manifest), entry.manifest.best
    marks = with_a_checkpoint(stored.marks())
    best = best_of(entry.path, entry.manifest, stored.history)
    latest, rows = marks if every else marks[-_MOST_CHECKPOINTS:], []
    for mark in latest:
        file, path = mark.file(entry.path), mark.path_in_run or mark.path
        is_deleted = file is not None and file.is_absolute() and not file.exists()
        rows.append(
            [
                *mark.counters,
                _moment(mark.wall_time),
                f"{path} (no longer kept)" if is_deleted else path,
            ]
        )
    title = "Checkpoints" + (f" (the last {len(latest)} of {len(marks)})" * (latest != marks))
    _section(title, ["epoch", "env_step", "gradient_step", "saved", "path"], rows)
    if best and rule:
        kept = "" if best.better_epoch is None else " of those that are kept"
        found = f"epoch {best.mark.epoch}, with {rule['metric']} {best.value:.6g}"
        say(
            printable(
                f"The best{kept} is that of {found}: {best.mark.path_in_run or best.mark.path}"
            )
        )


def _latest(entry: Entry, source: str | None) -> list[list[Any]]:
    """At each series' highest step, since a result may have been appended at an earlier one."""
    from composable_logs.analysis.run import LoadedRun

    rows = []
    for rank, series in LoadedRun(entry.path, source)._all_series:
        name = series_name(series.scope, series.name) + (f" (rank {rank})" if rank else "")
        step = int(series.steps.max())
        value = series.values[series.steps == step].tolist()[-1]
        if isinstance(value, str):
            value = _cut(value)
        elif not isinstance(value, float):
            value = f"<{type(value).__name__.lower()}>"
        elif value.is_integer() and abs(value) < 2**53:
            value = int(value)
        rows.append([name, value, step, series.axis])
    return sorted(rows, key=lambda row: row[0])

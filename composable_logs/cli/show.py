"""`show`."""

import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from composable_logs.analysis.entry import Entry, read_entry
from composable_logs.analysis.provenance import commands_to_repeat, provenance_of
from composable_logs.cli.options import Alias, Pattern, RunDir, Source, aliases_in, run_directory
from composable_logs.cli.tables import Table, shown
from composable_logs.cli.terminal import say
from composable_logs.core.errors import ConfigError, printable
from composable_logs.core.record import series_name
from composable_logs.external.finding import only_run_at
from composable_logs.run import code, output_log
from composable_logs.run.manifest import Manifest
from composable_logs.run.params import flat_params
from composable_logs.run.tags import Tags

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
    entry = read_entry(path, run.name)
    manifest = entry.manifest
    assert manifest is not None
    if attempt is not None and not 1 <= attempt <= len(manifest.attempts):
        raise ConfigError(f"{entry.path} has attempts 1 to {len(manifest.attempts)}, not {attempt}")
    number = attempt or manifest.last_active()
    _show_facts(_facts(entry, manifest) | _origin(entry.path, manifest, number))
    if commands := commands_to_repeat(entry.path, manifest, number):
        say(f"\nTo launch attempt {number} again")
        say("\n".join(f"  {printable(line)}" for line in commands))
    _show_params(manifest.params)
    _section(
        "Attempts", ["#", "started", "ended", "status", "host", "notes"], _attempts(path, manifest)
    )
    if scripts := _scripts(path):
        _section("Appended by", ["started", "status", "user", "epoch", "command", "notes"], scripts)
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


def _facts(entry: Entry, manifest: Manifest) -> dict[str, Any]:
    tags, output = Tags.read(entry.path), entry.path / output_log.FILE_NAME
    return {
        "run": entry.path,
        "status": entry.status,
        "tags": ", ".join(tags.tags),
        "note": tags.note,
        "parent": manifest.parent and _parent(manifest.parent),
        "choices": " ".join(f"{group}={choice}" for group, choice in manifest.choices.items()),
        "overrides": " ".join(manifest.overrides),
        "sweep": manifest.sweep and f"job {manifest.sweep['job']} of {manifest.sweep['dir']}",
        "backends": ", ".join(manifest.children),
        "output": output if output.is_file() else None,
    }


def _parent(parent: Mapping[str, Any]) -> str:
    axes = ("epoch", "env_step", "gradient_step", "step")
    steps = ", ".join(f"{axis} {parent[axis]}" for axis in axes if parent.get(axis) is not None)
    return f"{parent['path']}, at {steps}"


def _origin(directory: Path, run: Manifest, number: int) -> dict[str, Any]:
    known, attempt = provenance_of(directory, run, number), run.attempts[number - 1]
    diff = code.diff_file(directory, number) if known["diff"] else None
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


def _attempts(directory: Path, run: Manifest) -> list[list[Any]]:
    rows = []
    for number, attempt in enumerate(run.attempts, 1):
        mark, status = attempt.get("restored"), run.attempt_status(number, directory)
        how = "forked" if number == 1 and run.parent else "resumed"
        notes = [f"{how} from epoch {mark['epoch']}"] if mark else []
        notes += ["logged nothing"] * bool(attempt.get("idle"))
        changed = {} if attempt.get("idle") else attempt.get("changed_params", {})
        if how == "forked" and run.parent:
            changed = run.parent.get("changed_params", {})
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


def _scripts(directory: Path) -> list[list[Any]]:
    from composable_logs.journal import appended, history

    rows = []
    for facts in map(appended.script_facts, appended.script_dirs(directory / history.DIR_NAME)):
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


def _show_checkpoints(directory: Path, run: Manifest, every: bool) -> None:
    from composable_logs.readers.stored import StoredRun
    from composable_logs.restore.lookup import best_of, with_a_checkpoint

    stored, rule = StoredRun(directory, run), run.best
    marks = with_a_checkpoint(stored.marks())
    best = best_of(directory, run, stored.history)
    latest, rows = marks if every else marks[-_MOST_CHECKPOINTS:], []
    for mark in latest:
        file, path = mark.file(directory), mark.path_in_run or mark.path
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


def _show_latest(run: "LoadedRun") -> None:
    """At each series' highest step, since a result may have been appended at an earlier one."""
    rows = []
    for rank, series in run._all_series:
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
    _section("Latest values", ["metric", "value", "step", "axis"], sorted(rows, key=itemgetter(0)))

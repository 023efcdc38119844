"""What has happened to a run of ours, as facts and rows for people to read."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from composable_logs.analysis.entry import Entry
from composable_logs.analysis.provenance import provenance_of
from composable_logs.bucket.copies import shown_as
from composable_logs.core.text import shown
from composable_logs.run import code, output_log
from composable_logs.run.manifest import Manifest
from composable_logs.run.tags import Tags

if TYPE_CHECKING:
    from composable_logs.readers.stored import StoredRun

ATTEMPT_COLUMNS = ("#", "started", "ended", "status", "host", "notes")
SCRIPT_COLUMNS = ("started", "status", "user", "epoch", "command", "notes")
CHECKPOINT_COLUMNS = ("epoch", "env_step", "gradient_step", "saved", "path")


def facts_of(entry: Entry, manifest: Manifest) -> dict[str, Any]:
    tags, output = Tags.read(entry.path), entry.path / output_log.FILE_NAME
    return {
        "run": shown_as(entry.path),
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


def origin_of(directory: Path, run: Manifest, number: int) -> dict[str, Any]:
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


def _moment(seconds: float | None) -> str | None:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}" if seconds else None


def _cause(facts: Mapping[str, Any]) -> list[str]:
    error = facts.get("error")
    return [cut(f"{error['type']}: {error['message']}".removesuffix(": "))] if error else []


def cut(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."


def attempts(directory: Path, run: Manifest) -> list[list[Any]]:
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


def scripts(directory: Path) -> list[list[Any]]:
    from composable_logs.journal import appended, history

    rows = []
    for facts in map(appended.script_facts, appended.script_dirs(directory / history.DIR_NAME)):
        status = facts["status"] if facts.get("ended") else "not closed"
        notes = "; ".join([*filter(None, [facts.get("note")]), *_cause(facts)])
        command = cut(shlex.join(facts.get("command", ())))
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


def checkpoints(stored: "StoredRun", run: Manifest) -> tuple[list[list[Any]], str | None]:
    """A row for each, and a sentence on the best if the run keeps one."""
    from composable_logs.restore.lookup import best_of, with_a_checkpoint

    rows = []
    for mark in with_a_checkpoint(stored.marks()):
        file, path = mark.file(stored.dir), mark.path_in_run or mark.path
        is_deleted = file is not None and file.is_absolute() and not file.exists()
        path = f"{path} (no longer kept)" if is_deleted else path
        rows.append([*mark.counters, _moment(mark.wall_time), path])
    if not run.best or not (best := best_of(stored.dir, run, stored.history)):
        return rows, None
    kept = "" if best.better_epoch is None else " of those that are kept"
    found = f"epoch {best.mark.epoch}, with {run.best['metric']} {best.value:.6g}"
    return rows, f"The best{kept} is that of {found}: {best.mark.path_in_run or best.mark.path}"

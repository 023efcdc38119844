"""`run.json`: what a run is, and what has happened to it."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from operator import itemgetter
from pathlib import Path
from typing import Any

from composable_logs.core import disk
from composable_logs.core.backend import RunInfo, Status
from composable_logs.core.errors import ConfigError, LoggingError, OutsidePath, warn
from composable_logs.core.options import BUCKET_URL
from composable_logs.run.lock import is_locked
from composable_logs.run.params import identity

FORMAT_VERSION = 2
FILE_NAME = "run.json"
_ATTEMPT_FIELDS = itemgetter("status", "started")
_PARENT_FIELDS = itemgetter("id", "name", "path", "asked", "mark", "epoch", "env_step")
_CHILD_FIELDS = itemgetter("dir", "kind", "home", "current")


class NewerFormatError(LoggingError):
    """A later release wrote this run."""


@dataclass
class Manifest:
    """The fields of `run.json`, which `docs/format.md` describes."""

    format_version: int
    id: str
    name: str
    experiment_name: str
    status: Status
    created: float
    dir: str
    params: dict[str, Any]
    fingerprint: str
    volatile_params: dict[str, Any] = field(default_factory=dict)
    trainer_params: list[str] = field(default_factory=list)
    git_commit: str | None = None
    overrides: list[str] = field(default_factory=list)
    choices: dict[str, str] = field(default_factory=dict)
    sweep: dict[str, Any] | None = None
    children: dict[str, dict[str, Any]] = field(default_factory=dict)
    progress: dict[str, int] = field(default_factory=dict)
    attempts: list[dict[str, Any]] = field(default_factory=list)
    journal_end: int = 0
    journal_segments: list[str] = field(default_factory=list)
    parent: dict[str, Any] | None = None
    best: dict[str, str] | None = None

    @classmethod
    def read(cls, directory: Path) -> "Manifest":
        path = directory / FILE_NAME
        try:
            document = json.loads(path.read_bytes())
            if (version := document["format_version"]) > FORMAT_VERSION:
                raise NewerFormatError(
                    f"{path} has format version {version}, and this release of composable_logs "
                    f"reads up to {FORMAT_VERSION}. Upgrade it to open this newer run"
                )
            if "bucket" in document:
                raise LoggingError(
                    f"{directory} has the objects of a run in a bucket, which are laid out in "
                    f"another way. To get the run, use: composable-logs download {document['dir']}"
                )
            run = cls(**{f.name: document[f.name] for f in fields(cls) if f.name in document})
            run._check(path)
            return run
        except (FileNotFoundError, NotADirectoryError):
            raise LoggingError(f"{directory} is not a run: it has no {FILE_NAME}") from None
        except (OSError, ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
            raise LoggingError(f"{path} is damaged or unreadable: {error!r}") from error

    def _check(self, path: Path) -> None:
        """What the rest of the code takes for granted. It raises what `read` reports."""
        expected = {"name": str, "params": dict, "progress": dict, "journal_end": int}
        expected |= {"volatile_params": dict, "trainer_params": list, "journal_segments": list}
        expected |= {"choices": dict}
        for key, kind in expected.items():
            if not isinstance(getattr(self, key), kind):
                raise TypeError(f"{key} is no {kind.__name__}")
        for attempt in (*self.attempts, self.attempts[-1]):
            _ATTEMPT_FIELDS(attempt)
        if self.parent is not None:
            _PARENT_FIELDS(self.parent)
        places = [self.name, *(_CHILD_FIELDS(child)[0] for child in self.children.values())]
        for place in map(Path, places):
            if place.is_absolute() or ".." in place.parts:
                raise OutsidePath(f"{path} names {str(place)!r}, which is outside the run")

    def note_journal(self, synced: int, tokens: Sequence[str]) -> None:
        """`synced` is the last entry on disk, or 0 if this process has synced none."""
        self.journal_end, self.journal_segments = synced or self.journal_end, list(tokens)

    def write(self, directory: Path) -> None:
        """Each attempt but the last gets one line, as indenting takes ten times as long."""
        *earlier, last = self.attempts
        text = json.dumps({**vars(self), "attempts": [last]}, indent=2)
        start = '\n  "attempts": ['
        lines = "".join(f"\n    {json.dumps(attempt)}," for attempt in earlier)
        with disk.replacing(directory / FILE_NAME) as file:
            file.write(text.replace(start, start + lines).encode() + b"\n")

    def true_status(self, directory: Path) -> Status:
        """The status, or `interrupted` if it says `running` and the process is gone."""
        if self.status != "running" or is_locked(directory):
            return self.status
        status = Manifest.read(directory).status  # it may have ended just now
        return "interrupted" if status == "running" else status

    def attempt_status(self, number: int, directory: Path) -> Status:
        """As `true_status`, for one attempt, counted from 1."""
        status: Status = self.attempts[number - 1]["status"]
        is_alive = number == len(self.attempts) and is_locked(directory)
        return "interrupted" if status == "running" and not is_alive else status

    def last_active(self, until: int | None = None) -> int:
        """The number of the last attempt that did more than look at the run."""
        numbered = enumerate(self.attempts[:until], 1)
        return max((n for n, attempt in numbered if not attempt.get("idle")), default=1)

    def before_attempt(self) -> dict[str, Any] | None:
        """The attempt that left the run as the last one found it."""
        if len(self.attempts) < 2:
            return None
        active = self.attempts[self.last_active(-1) - 1]
        return active if active["status"] == "finished" else self.attempts[-2]

    def error(self, until: int | None = None) -> dict[str, str] | None:
        """Why the run has failed, unless it has gone on since."""
        since = self.attempts[self.last_active(until) - 1 : until]
        errors = [attempt["error"] for attempt in since if attempt.get("error")]
        return errors[-1] if errors and since[0]["status"] != "finished" else None

    def info(self, directory: Path, root: Path | None = None, rank: int = 0) -> RunInfo:
        place = directory, root or directory.parent, self.sweep["id"] if self.sweep else None, rank
        return RunInfo(self.id, self.name, self.experiment_name, dict(self.params), *place)

    @property
    def fork_mark(self) -> str | None:
        """The id of the mark at which a fork began."""
        return str(self.parent["mark"]) if self.parent else None

    def is_copy_at(self, directory: Path) -> bool:
        """Whether the run that this was copied from is still in its place."""
        if BUCKET_URL.match(self.dir):  # it was copied from that address to another
            return True
        original = Path(self.dir)
        return (original / FILE_NAME).is_file() and not original.samefile(directory)

    def app_params(self) -> dict[str, Any]:
        return {key: value for key, value in self.params.items() if key not in self.trainer_params}

    def identity(self, ignore: Sequence[str] = ()) -> dict[str, Any]:
        return identity(self.app_params(), self.volatile_params, ignore)


def check_is_a_run(key: str, directory: Path) -> None:
    """Raise unless the directory that the setting `key` names is a run."""
    if not (directory / FILE_NAME).is_file():
        inside = next(run_dirs(directory), None)
        hint = f". It holds runs, such as {inside}" if inside else ""
        what = "true, false or a run's directory" if key == "resume" else "a run's directory"
        raise ConfigError(f"logging.{key} must be {what}, and {directory} has no {FILE_NAME}{hint}")


def run_dirs(root: Path, *, deep: bool = False) -> Iterator[Path]:
    """The runs in a directory; with `deep`, also the directory itself and those further down."""
    if deep and (root / FILE_NAME).is_file():
        yield root
        return
    for entry in sorted(os.scandir(root), key=lambda e: e.name) if root.is_dir() else ():
        if os.path.isfile(os.path.join(entry.path, FILE_NAME)):
            yield Path(entry.path)
        elif deep and entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
            try:
                yield from run_dirs(Path(entry.path), deep=True)
            except PermissionError:
                warn(f"{entry.path} may not be read, so any runs in it are left out")

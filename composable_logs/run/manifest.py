"""`run.json`: what a run is, and what has happened to it."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from composable_logs.core import disk
from composable_logs.core.backend import Status
from composable_logs.core.errors import LoggingError
from composable_logs.run.lock import is_locked
from composable_logs.run.params import identity

FORMAT_VERSION = 1
FILE_NAME = "run.json"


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
    sweep: dict[str, Any] | None = None
    children: dict[str, dict[str, Any]] = field(default_factory=dict)
    progress: dict[str, int] = field(default_factory=dict)
    attempts: list[dict[str, Any]] = field(default_factory=list)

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
            return cls(**{f.name: document[f.name] for f in fields(cls) if f.name in document})
        except (FileNotFoundError, NotADirectoryError):
            raise LoggingError(f"{directory} is not a run: it has no {FILE_NAME}") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise LoggingError(f"{path} is damaged or unreadable: {error!r}") from error

    def write(self, directory: Path) -> None:
        disk.write_json(directory / FILE_NAME, vars(self))

    def true_status(self, directory: Path) -> Status:
        """The status, or `interrupted` if it says `running` and the process is gone."""
        if self.status != "running" or is_locked(directory):
            return self.status
        status = Manifest.read(directory).status  # it may have ended just now
        return "interrupted" if status == "running" else status

    def app_params(self) -> dict[str, Any]:
        return {key: value for key, value in self.params.items() if key not in self.trainer_params}

    def identity(self, ignore: Sequence[str] = ()) -> dict[str, Any]:
        return identity(self.app_params(), self.volatile_params, ignore)


def run_dirs(root: Path, *, deep: bool = False) -> Iterator[Path]:
    """The runs in a directory; with `deep`, also the directory itself and those further down."""
    if deep and (root / FILE_NAME).is_file():
        yield root
        return
    for entry in sorted(os.scandir(root), key=lambda e: e.name) if root.is_dir() else ():
        if os.path.isfile(os.path.join(entry.path, FILE_NAME)):
            yield Path(entry.path)
        elif deep and entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
            yield from run_dirs(Path(entry.path), deep=True)

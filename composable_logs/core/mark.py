"""The mark: the journal's note of a checkpoint."""

import os
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from composable_logs.core.record import as_step

Counters: TypeAlias = tuple[int, int, int]
CheckpointFn: TypeAlias = Callable[[int, int, int], Any]
#: How much a store holds, in counts that only grow as it is written.
Position: TypeAlias = dict[str, int]
#: The state of the gates, as plain data: for each section, a value for each stream. The sections
#: are `STEPS`, `NAMES`, `COUNTS`, and `gates_of` each child.
GateState: TypeAlias = dict[str, dict[str, Any]]

NO_STATE: Counters = (0, 0, 0)
#: A stream's highest step and its last one; and the names that were logged at the last.
STEPS, NAMES = "steps", "names"
#: A stream's last step, and how often each name was logged there, if that was more than once.
COUNTS = "counts"
#: In a run from a bucket: the folder of the checkpoints whose own places are not to be had here.
FETCHED = "fetched"


@dataclass(frozen=True)
class Mark:
    """A checkpoint's counters and path, and the children that were there when it was made."""

    id: str
    epoch: int
    env_step: int
    gradient_step: int
    #: The last step on the axis `step` that the checkpoint includes, if the trainer said.
    step: int | None = None
    #: Counts the marks along a history, from 1.
    serial: int = 0
    wall_time: float = 0.0
    path: str | None = None
    #: The same path from the run's directory, which still holds after the run is moved.
    path_in_run: str | None = None
    #: The stores for which the journal has everything up to this mark.
    stores: tuple[str, ...] = ()
    #: The children that were working, and so are meant to hold this mark.
    voters: tuple[str, ...] = ()
    #: For a checkpoint outside the run: its absolute path, and what `written_at` gave for it.
    full_path: str | None = None
    written: float | None = None
    #: Whether it marks a training's end, at which nothing was saved. `path` is an earlier mark's.
    reuses_path: bool = False

    @classmethod
    def of_counters(cls, counters: Counters, repeat: int = 0) -> "Mark":
        """A mark that is known by its counters, so that backends which worked alone can agree."""
        return cls("-".join(map(str, counters)) + f"+{repeat}" * bool(repeat), *counters)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Mark":
        given = {key: value for key, value in document.items() if key in cls.__dataclass_fields__}
        given.update({key: tuple(given.get(key) or ()) for key in ("stores", "voters")})
        return cls(**given)

    def facts(self) -> dict[str, Any]:
        """All but the lists of children, as JSON."""
        return {key: v for key, v in vars(self).items() if key not in ("stores", "voters")}

    @property
    def counters(self) -> Counters:
        return self.epoch, self.env_step, self.gradient_step

    @property
    def was_made_alone(self) -> bool:
        return self.id.startswith(Mark.of_counters(self.counters).id)

    def file(self, run_dir: Path) -> Path | None:
        """Where the checkpoint is now, as the run may have been moved."""
        if self.path is None:
            return None
        if os.path.exists(fetched := os.path.join(run_dir, FETCHED, self.id)):
            return next(Path(fetched).glob("[!.]*"), Path(fetched, os.path.basename(self.path)))
        if self.path_in_run is not None:
            return run_dir / self.path_in_run
        if self.full_path and not os.path.exists(self.path):  # seen from another directory now
            return Path(self.full_path)
        return Path(self.path)

    def with_an_id(self) -> "Mark":
        return replace(self, id=self.id or uuid.uuid4().hex[:12])

    def at(self, path: str | None, path_in_run: str | None) -> "Mark":
        """The same mark, for a checkpoint in another place."""
        return replace(self, path=path, path_in_run=path_in_run, full_path=None, written=None)

    def counter(self, axis: str) -> int | None:
        return {
            "epoch": self.epoch,
            "env_step": self.env_step,
            "gradient_step": self.gradient_step,
            "update_step": self.gradient_step,
            "step": self.step,
        }.get(axis)

    def covers(self, axis: str, step: int) -> bool:
        """Whether a record belongs to this checkpoint even if it was logged after it."""
        counter = self.counter(axis)
        return counter is not None and step <= counter


def gates_of(child: str) -> str:
    """The section of a `GateState` with a child's last steps and open windows."""
    return f"gates/{child}"


def changes(before: GateState, after: GateState) -> GateState:
    """What a mark has to store, given the state at the mark before it."""
    found: GateState = {}
    for section, values in after.items():
        old = before.get(section, {})
        if new := {key: value for key, value in values.items() if old.get(key) != value}:
            found[section] = new
    return found


def apply_changes(state: GateState, changed: GateState) -> None:
    for section, values in changed.items():
        state.setdefault(section, {}).update(values)


def as_counters(epoch: Any, env_step: Any, gradient_step: Any, update_step: Any = None) -> Counters:
    """`update_step` is tianshou 2's name for `gradient_step`."""
    return (
        as_step(epoch, "epoch"),
        as_step(env_step, "env_step"),
        as_step(update_step if gradient_step is None else gradient_step, "gradient_step"),
    )


class ReusedPath(str):
    """What a checkpoint function returns that has saved nothing, and names an earlier file."""


def as_path(returned: object) -> str | None:
    """The path that a checkpoint function returned, if it returned one."""
    return os.fsdecode(returned) if isinstance(returned, str | os.PathLike) else None


def written_at(checkpoint: Path) -> float | None:
    """A directory goes by its oldest file, as other ranks may still be adding theirs."""
    try:
        files = checkpoint.iterdir() if checkpoint.is_dir() else [checkpoint]
        return min((file.stat().st_mtime for file in files), default=None)
    except (OSError, ValueError):
        return None


def save_is_due(epoch: int, last_saved: int, interval: int | None) -> bool:
    """tianshou's rule, except that the default also allows several checkpoints in one epoch."""
    return interval is None or interval <= 1 or epoch - last_saved >= interval

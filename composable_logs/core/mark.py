"""The checkpoint mark, and the file in which a child keeps its marks."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from composable_logs.core import codec, disk
from composable_logs.core.record import Record, as_step

Counters: TypeAlias = tuple[int, int, int]
CheckpointFn: TypeAlias = Callable[[int, int, int], Any]
#: How much a store holds, in counts that only grow as it is written.
Position: TypeAlias = dict[str, int]

NO_STATE: Counters = (0, 0, 0)


@dataclass
class Mark:
    """A checkpoint, with all that is needed to take the logs back to it."""

    id: str
    epoch: int
    env_step: int
    gradient_step: int
    #: The last step on the axis `step` that the checkpoint includes, if the trainer said.
    step: int | None = None
    serial: int = 0
    wall_time: float = 0.0
    path: str | None = None
    #: The same path from the run's directory, which still holds after the run is moved.
    path_in_run: str | None = None
    #: The children that are meant to hold this mark; None for all.
    voters: list[str] | None = None
    positions: dict[str, Position] = field(default_factory=dict)
    #: For each child, its gates and open windows.
    gates: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: For each stream, its last step and the names logged there.
    streams: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_counters(cls, counters: Counters) -> "Mark":
        """A mark made without a manager. Two with the same counters are the same mark."""
        return cls("-".join(map(str, counters)), *counters)

    @property
    def counters(self) -> Counters:
        return self.epoch, self.env_step, self.gradient_step

    def counter(self, axis: str) -> int | None:
        return {
            "epoch": self.epoch,
            "env_step": self.env_step,
            "gradient_step": self.gradient_step,
            "update_step": self.gradient_step,
            "step": self.step,
        }.get(axis)

    def covers(self, record: Record) -> bool:
        """Whether a record belongs to this checkpoint even if it was logged after it."""
        counter = self.counter(record.axis)
        return counter is not None and record.step <= counter


def as_counters(epoch: Any, env_step: Any, gradient_step: Any, update_step: Any = None) -> Counters:
    """`update_step` is tianshou 2's name for `gradient_step`."""
    return (
        as_step(epoch, "epoch"),
        as_step(env_step, "env_step"),
        as_step(update_step if gradient_step is None else gradient_step, "gradient_step"),
    )


def as_path(returned: object) -> str | None:
    """The path that a checkpoint function returned, if it returned one."""
    return os.fsdecode(returned) if isinstance(returned, str | os.PathLike) else None


@dataclass
class Saved:
    """A mark, and the late records: those that came after it and that it covers.

    A rewind cuts every store back to the mark and logs the late records again, each with the
    name of the interval that gated it. So all children end up alike, wherever the kill fell.
    """

    mark: Mark
    late: list[tuple[Record, str | None]] = field(default_factory=list)


class MarkLog:
    """The marks of the child called `owner`, oldest first."""

    def __init__(self, path: Path, owner: str) -> None:
        self._journal = disk.Journal(path)
        self.owner = owner

    def read(self) -> list[Saved]:
        history: list[Saved] = []
        for line in self._journal.read():
            if "mark" in line:
                mark = Mark(**line["mark"])
                tables: tuple[dict[str, Any], ...] = (mark.positions, mark.gates)
                for table in tables:  # the child may have had another name then, or none
                    if line["owner"] in table:
                        table[self.owner] = table.pop(line["owner"])
                history.append(Saved(mark))
            elif history and line["after"] == history[-1].mark.id:
                history[-1].late.append((codec.from_json(line["late"]), line["gate"]))
        return history

    def add(self, mark: Mark) -> None:
        self._journal.add(self._mark_line(mark))
        self._journal.sync()

    def add_late(self, mark: Mark, record: Record, gate: str | None) -> None:
        self._journal.add(_late_line(mark, record, gate))

    def replace(self, history: Iterable[Saved]) -> None:
        documents = []
        for saved in history:
            documents.append(self._mark_line(saved.mark))
            documents += [_late_line(saved.mark, *late) for late in saved.late]
        if documents or self._journal.path.exists():
            self._journal.replace(documents)

    def _mark_line(self, mark: Mark) -> dict[str, Any]:
        return {"mark": vars(mark), "owner": self.owner}


def _late_line(mark: Mark, record: Record, gate: str | None) -> dict[str, Any]:
    return {"late": codec.to_json(record), "gate": gate, "after": mark.id}

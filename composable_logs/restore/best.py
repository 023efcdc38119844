"""The best checkpoint by a logged metric. It follows from the journal, so a resume knows it."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from composable_logs.core.mark import Mark
from composable_logs.core.record import series_name
from composable_logs.journal import blocks
from composable_logs.journal.blocks import Table
from composable_logs.journal.entries import Entry, Kind
from composable_logs.journal.history import read_note, report
from composable_logs.journal.rows import ANYONE, OTHER


class Scored(NamedTuple):
    """A checkpoint and its value of the metric."""

    mark: Mark
    value: float
    #: The epoch of a better one that has been deleted, if there is one.
    better_epoch: int | None = None


class Scores:
    """The checkpoints of a journal, each with its value of one metric.

    That is the value at the last step which it includes and the one before does not. Several
    values at that step count as their mean. Appended records do not count.
    """

    def __init__(self, metric: str, mode: str) -> None:
        self._metric, self._sign = metric, 1 if mode == "max" else -1
        #: The series that have been passed, for a message about a metric that is not among them.
        self.names: set[str] = set()
        self._marks: list[Mark] = []
        #: A step and the values there, by the number of marks that come before their checkpoint.
        self._points: dict[int, tuple[int, list[float]]] = {}

    def read(self, entries: Iterable[Entry]) -> None:
        """The journal's next entries."""
        for entry in entries:
            if entry.head.kind == Kind.MARK and entry.is_intact():
                self._marks.append(Mark.from_json(read_note(entry)[0]))
            elif entry.head.kind in (Kind.BLOCK, Kind.LATE_BLOCK):
                for table in blocks.tables_in(entry, report):
                    self._read_table(table)

    def _read_table(self, table: Table) -> None:
        shape, marks = table.shape, self._marks
        taken = shape.takers.get(ANYONE, ())
        for column in range(len(shape.names)) if taken is None else taken:
            self.names.add(name := series_name(shape.scope, shape.names[column]))
            if name == self._metric and shape.types[column] != OTHER:
                for record in table.records((column,), report):
                    is_late = marks and marks[-1].covers(
                        shape.axis, shape.trainer_step(record.step)
                    )
                    self._note(len(marks) - bool(is_late), record.step, float(record.values[0]))  # type: ignore[arg-type]

    def _note(self, number: int, step: int, value: float) -> None:
        if number not in self._points or step > self._points[number][0]:
            self._points[number] = step, []
        if step == self._points[number][0]:
            self._points[number][1].append(value)

    def best(self, run_dir: Path, first_mark: str | None = None) -> Scored | None:
        """Of those that are still there, from the mark with that id on. The earliest wins a tie."""
        first = next((i for i, mark in enumerate(self._marks) if mark.id == first_mark), 0)
        scored = [
            Scored(mark, _mean(self._points[number][1]))
            for number, mark in enumerate(self._marks)
            if number >= first and number in self._points
        ]
        ranked = sorted(
            (one for one in scored if not math.isnan(one.value)),
            key=lambda one: -self._sign * one.value,
        )
        found = next((one for one in ranked if (f := one.mark.file(run_dir)) and f.exists()), None)
        if found and found.value != ranked[0].value:
            return found._replace(better_epoch=ranked[0].mark.epoch)
        return found


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)

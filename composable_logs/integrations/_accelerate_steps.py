"""The steps of a loop that has no trainer to count them, and which a checkpoint includes."""

from composable_logs.core.mark import Mark
from composable_logs.integrations._accelerate_folders import Note


class Steps:
    """A loop's step counter, which also says on which side of a checkpoint each record lies.

    A loop may log one metric by step and another by epoch, so a low step alone does not put a
    record before a checkpoint. It must also be logged before training goes on. A loop may save a
    step and then log it, so the first new step in that time belongs to the checkpoint too.
    """

    def __init__(self, mark: Mark | None = None, next_step: int = 0) -> None:
        #: Of the last checkpoint: its number, and the highest step that it includes.
        self.number, self._marked = (mark.epoch, mark.step) if mark else (0, None)
        self._highest, self.next_step = self._marked or 0, next_step
        #: From a save until training goes on: the highest step that is known to belong to it.
        self._belongs: int | None = None
        self._has_had_its_new_step = False

    @classmethod
    def at(cls, note: Note) -> "Steps":
        return cls(Mark("", note.number, 0, 0, note.step), note.next_step)

    def place(self, step: int) -> int:
        """Take note of a record. Returns the step by which a mark is to judge it."""
        self.next_step = max(self.next_step, step + 1)
        if self._belongs is not None and self._marked is not None:
            if step > self._belongs and not self._has_had_its_new_step:
                self._belongs, self._has_had_its_new_step = step, True
            if step <= self._belongs:
                self._highest = max(self._highest, step)
                return min(step, self._marked)
            self._belongs = None
        judged = step if self._marked is None else max(step, self._marked + 1)
        self._highest = max(self._highest, judged)
        return judged

    def training_goes_on(self) -> None:
        self._belongs = None

    def next_note(self) -> Note:
        return Note(self.number + 1, self._highest, self.next_step)

    def saved(self, note: Note) -> None:
        self.number, self._marked = note.number, note.step
        self._belongs, self._has_had_its_new_step = note.step, False

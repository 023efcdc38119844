"""Results that `log()` got just after a checkpoint, at its step, and that a resume has lost.

A rewind abandons them, as the loop may be about to log them again. Only later does it show that
it has not.
"""

from collections.abc import Iterator

from composable_logs.core.gate import split_stream_key
from composable_logs.core.mark import STEPS
from composable_logs.core.record import DEFAULT_AXIS, series_name
from composable_logs.journal.history import History
from composable_logs.restore.rewind import Rewind


class Stragglers:
    """The series that had a value at the checkpoint's step, which a rewind is about to abandon."""

    def __init__(self, rewind: Rewind) -> None:
        steps = rewind.marked_gates.get(STEPS, {}).items()
        tops = [top for key, (top, _) in steps if split_stream_key(key)[1] == DEFAULT_AXIS]
        self.step: int = max(tops, default=0)
        self._kept = rewind.kept
        # A mark with a step of its own keeps such records.
        is_at_risk = tops and rewind.mark and rewind.mark.step is None
        self.names = set(self._names_in(rewind.history)) - {None} if is_at_risk else set()

    def lost_from(self, history: History) -> list[str]:
        """Those that the resumed run has gone past without logging them again."""
        again = set(self._names_in(history))
        return sorted(filter(None, self.names - again)) if None in again else []

    def _names_in(self, history: History) -> Iterator[str | None]:
        """Of the calls at the step, after the mark. None ends them if the run has a later step."""
        for shape, record in history.rows(self._kept, on_damage=lambda _: None):
            if shape.axis == DEFAULT_AXIS and not shape.appended and shape.origin is None:
                if record.step > self.step:
                    yield None
                    return
                if record.step == self.step:
                    yield from (series_name(record.scope, name) for name in record.names)

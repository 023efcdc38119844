"""A live job's share of appending: it copies what scripts have appended into the run's journal."""

import time

from composable_logs.attempt.recorder import Phase, Recorder
from composable_logs.journal.appended import Waiting, rows_of, script_dirs

_PERIOD_SECS = 0.9


class LiveIntake:
    """Copies scripts' records into the journal of a live job.

    Its caller has the pipeline's lock, so no rewind falls between finding and adding them.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._waiting: Waiting | None = None
        self._looked_at = 0.0

    def tick(self) -> None:
        if time.monotonic() - self._looked_at > _PERIOD_SECS:
            self.take_in()

    def take_in(self) -> None:
        """While a rewind is planned, they wait. Nothing that a script has left stops the job."""
        recorder, journal = self._recorder, self._recorder.fanout.journal
        self._looked_at = time.monotonic()
        if journal is None or recorder.phase is not Phase.WRITING:
            return
        try:
            if self._waiting is None and script_dirs(journal.dir):
                self._waiting = Waiting(journal.history())
            records = self._waiting.new_records() if self._waiting else []
        except OSError as error:
            recorder.health.warn(f"what scripts have appended cannot be read: {error}")
            return
        if records:
            journal.waiting.extend([*rows_of(records, recorder.pipeline.streams.shares)])
            journal.worker.wake()

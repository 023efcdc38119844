"""Taking an attempt's system metrics."""

import time
from collections import deque

from composable_logs.attempt.recorder import Phase, Recorder
from composable_logs.core.fence import TakenOver
from composable_logs.core.record import Record
from composable_logs.core.worker import Worker
from composable_logs.host.gpus import Gpus
from composable_logs.host.usage import Usage
from composable_logs.journal.history import DIR_NAME
from composable_logs.journal.rows import ShapeCache, part_of
from composable_logs.journal.samples import STREAM, SampleFile
from composable_logs.run.run import Run

#: How many samples wait for an attempt that is still idle, or for a disk that refuses them.
_MOST_WAITING = 1000


class Sampling:
    """Takes system metrics on a thread of its own, so that a slow driver holds up nothing."""

    def __init__(self, run: Run, recorder: Recorder, period: float) -> None:
        self._run, self._recorder = run, recorder
        self._usage, self._gpus, self._shapes = Usage(), Gpus(), ShapeCache()
        self._file = SampleFile.of(run.dir / DIR_NAME, run.rank, len(run.manifest.attempts))
        self._unwritten: deque[Record] = deque(maxlen=_MOST_WAITING)
        self._for_children: deque[Record] = deque(maxlen=_MOST_WAITING)
        self._worker = Worker("system", self._sample, period)
        self._worker.submit(lambda: None)  # starts the thread, which samples a period later

    def hand_to_children(self) -> None:
        """To those with `system=true`. The caller has the pipeline's lock.

        Until the attempt writes they wait, as it is the first record that carries out a rewind.
        """
        recorder, fanout = self._recorder, self._recorder.fanout
        takers = [taker for taker in recorder.pipeline.streams.takers if taker.options["system"]]
        while recorder.phase is Phase.WRITING and self._for_children:
            sample = self._for_children.popleft()
            kinds = [float] * len(sample.names)
            found = {t.name: t.columns(sample.scope, sample.names, kinds) for t in takers}
            if shares := {name: columns for name, columns in found.items() if columns != ()}:
                fanout.add_row(self._shapes.row(sample, None, shares, appended=True))
            for name in shares.keys() & fanout.direct.keys():
                fanout.direct[name](part_of(sample, shares[name]))

    def stop(self) -> None:
        self._worker.stop()

    def _sample(self) -> None:
        try:
            values = self._usage.sample() | self._gpus.sample(self._usage.pids)
            now = time.time()
            moment = max(int(now - self._run.manifest.created), 0), now
            sample = Record(*STREAM, *moment, tuple(values), tuple(values.values()))
            self._unwritten.append(sample)
            self._for_children.append(sample)
            self._write()
        except TakenOver:  # the attempt has been told
            pass
        except Exception as error:
            self._recorder.health.warn(f"system metrics are missing: {error!r}", "system")

    def _write(self) -> None:
        """An attempt that only looks at its run leaves it as it was."""
        has_begun = not self._run.has_a_past or self._recorder.phase is Phase.WRITING
        if has_begun and not self._worker.stopped:
            self._file.add([*self._unwritten])
            self._unwritten.clear()

"""A loop that also sleeps, as if for a GPU: more backends, and a slow disk."""

import os
import sys
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import cycle, islice
from unittest import mock

from benchmarks.common import interleaved, ours, payloads, ratio, spread, table, verdict

FIVE = "csv,tensorboard,jsonl,file,pandas"
#: The loop is long enough for every backend to write several times.
RECORDS, SLEEP_SECS, ROUNDS = 5000, 0.001, 9
DISK_SECS = 0.05


class SlowDisk:
    """Delays each sync, and each write. No file is kept open, so each write opens its own."""

    def __init__(self):
        self.root, self.delays = None, 0
        sys.addaudithook(self._hear)

    def _hear(self, event, arguments):
        is_write = self.root and event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_write and str(arguments[0]).startswith(self.root):
            self._wait()

    def _wait(self):
        self.delays += 1
        time.sleep(DISK_SECS)

    @contextmanager
    def under(self, root):
        def slowly(descriptor, sync=os.fsync):
            self._wait()
            sync(descriptor)

        self.root, self.delays = str(root), 0
        with mock.patch("os.fsync", slowly):
            yield
        self.root = None
        assert self.delays > 10, "the backends were not slowed down"


def loop(backends, disk, directory):
    """The mean seconds in a call, and in a whole turn of the loop."""
    clock, spent, work = time.perf_counter, 0.0, islice(cycle(payloads(100)), RECORDS)
    with ours(directory, backends) as log, disk.under(directory) if disk else nullcontext():
        start = clock()
        for step, payload in enumerate(work):
            began = clock()
            log.log_train_data(payload, step)
            spent += clock() - began
            time.sleep(SLEEP_SECS)
        return spent / RECORDS, (clock() - start) / RECORDS


def main():
    one, five, slow = "csv", "five backends", "five, on the slow disk"
    contenders = {
        one: partial(loop, "csv", None),
        five: partial(loop, FIVE, None),
        slow: partial(loop, FIVE, SlowDisk()),
    }
    results = interleaved(contenders, ROUNDS)
    calls, turns = ({name: [r[i] for r in own] for name, own in results.items()} for i in (0, 1))
    rows = [(one, spread(calls[one], 1e6), spread(turns[one], 1e6), "", "")]
    for name, peer in ((five, one), (slow, five)):
        found = ratio(calls[name], calls[peer])
        times = spread(calls[name], 1e6), spread(turns[name], 1e6)
        rows.append((name, *times, f"{found:.2f}", verdict(found, 1.2, 1, at_most=True)))
    header = ["Backends", "µs in a call", "µs a turn", "The call, against the row above"]
    table([*header, "At most 1.2, goal 1"], rows)

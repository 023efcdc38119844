"""A script that appends results to a run, at steps that it has passed, and says which are safe."""

import os
import random
import sys
import time

from job import fsync, report
from own_store import OwnStore

from composable_logs import LoggerManager

if __name__ == "__main__":
    run, first, last_step = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    os.fsync, rng = fsync, random.Random(first)
    with LoggerManager([OwnStore()], append_to=run) as log:
        report("ready")
        sys.stdin.readline()
        for value in range(first, first + 12):
            log.write("appended/env_step", rng.randint(1, last_step), {"value": value})
            log.flush()
            report("flushed", value)
            time.sleep(0.02)

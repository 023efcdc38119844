"""When another tool began to write a run, and began again after each pause."""

import re

from composable_logs.external.monitors import is_monitor, monitor_facts
from composable_logs.external.run import ExternalRun

_OPENED_AT = re.compile(r"tfevents\.(\d+)")


def starts_of(run: ExternalRun) -> list[float]:
    """An event file has its time in its name, and a monitor file in its first line."""
    starts = starts_of(run.twin) if run.twin else []
    for path in run.path.iterdir() if run.path.is_dir() else [run.path]:
        if found := _OPENED_AT.search(path.name):
            starts.append(float(found[1]))
        elif is_monitor(path.name):
            starts += filter(None, [monitor_facts(path).get("t_start")])
    return starts

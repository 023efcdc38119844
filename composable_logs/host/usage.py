"""The CPU and memory that this job uses, and what it may use. A node's totals would mislead."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psutil import Process

GIB = 1 << 30


class Usage:
    """A meter of this process and its descendants, such as a data loader's workers."""

    def __init__(self) -> None:
        self._at = time.monotonic()
        self._cpu_seconds = sum(os.times()[:4])
        #: Until the first sample, which does not count the CPU time of descendants older than this.
        self._began: float | None = time.time()
        #: The processes at the last sample.
        self.pids: set[int] = set()

    def sample(self) -> dict[str, float]:
        """`cpu_cores` is the mean since the last sample."""
        import psutil

        own = psutil.Process()
        tree, cpu_seconds, memory = [own, *own.children(recursive=True)], 0.0, 0
        for process in tree:
            with suppress(psutil.Error):  # it has ended just now
                cpu_seconds += (used := sum(process.cpu_times()[:4]))
                if self._began and process is not own and process.create_time() < self._began - 1:
                    self._cpu_seconds += used
                memory += _memory_of(process, shares_pages=len(tree) > 1)
        now = time.monotonic()
        cores = max(cpu_seconds - self._cpu_seconds, 0) / (now - self._at)
        self._at, self._cpu_seconds, self._began = now, cpu_seconds, None
        self.pids = {process.pid for process in tree}
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return {
            "cpu_cores": cores,
            "cpu_limit_cores": float(min([cpus or 1, *cpu_quotas()])),
            "memory_gib": memory / GIB,
            "memory_limit_gib": min([psutil.virtual_memory().total, *memory_limits()]) / GIB,
        }


def _memory_of(process: "Process", *, shares_pages: bool) -> int:
    """Forked workers share most of their pages, and each page is to count once."""
    if shares_pages and Path("/proc/self/smaps_rollup").exists():
        return int(process.memory_full_info().pss)
    return int(process.memory_info().rss)


def memory_limits(root: Path = Path("/")) -> Iterator[float]:
    """In bytes, as SLURM and containers set them."""
    for group in _control_groups(root, "memory"):
        yield from _numbers_in(group / "memory.max") + _numbers_in(group / "memory.limit_in_bytes")


def cpu_quotas(root: Path = Path("/")) -> Iterator[float]:
    """In cores."""
    for group in _control_groups(root, "cpu"):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(numbers := [n for name in files for n in _numbers_in(group / name)]) == 2:
            yield numbers[0] / numbers[1]


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, whose limits hold too, in version 1 or 2."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / p for p in (own, *own.parents))


def _numbers_in(path: Path) -> list[int]:
    """No limit is written as `max` or -1."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdecimal()]
    except OSError:
        return []

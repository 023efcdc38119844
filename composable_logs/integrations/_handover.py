"""How the other ranks get their own states into a checkpoint that rank 0 writes alone.

They hand them over as files. That needs no process group, and no rank has to take part.
"""

import hashlib
import os
import re
import sys
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch.distributed as dist

from composable_logs.core import disk
from composable_logs.core.errors import LoggingError, announce, warn
from composable_logs.core.mark import Counters
from composable_logs.host.status import status_after
from composable_logs.integrations import _states
from composable_logs.integrations._following import is_in_a_bucket, run_of
from composable_logs.integrations._roll_call import in_a_group
from composable_logs.manager.manager import LoggerManager
from composable_logs.run.heartbeat import Claim, Heartbeat, Life, Watch, claims_to
from composable_logs.run.joining import SEATS_DIR
from composable_logs.run.launch import Launch
from composable_logs.run.run import Run

_PART = re.compile(r"(\w+)_(-?\d+)_(-?\d+)_(-?\d+)\.rank(\d+)")
#: A heartbeat, or the note of how a rank has ended.
_SIGN = re.compile(r"rank(\d+)[-.]")
#: For so long, a rank is waited for without asking whether it is alive.
_QUICK_SECS = 0.5


def _box(run: Run) -> Path:
    """The folder for the parts. It is among the ranks' seats, which the next attempt clears."""
    return run.dir / SEATS_DIR / f"states-{len(run.manifest.attempts)}"


def _part(box: Path, label: object, counters: Counters, rank: int) -> Path:
    """`label` tells apart the checkpointers of one run."""
    return box / "{}_{}_{}_{}.rank{}".format(_tag(label), *counters, rank)


def _tag(label: object) -> str:
    return hashlib.sha256(repr(label).encode()).hexdigest()[:8]


class Giver:
    """The side of a rank other than 0. Its heartbeat lets rank 0 tell dead from busy."""

    def __init__(self, manager: LoggerManager, run: Run) -> None:
        self._box, self._rank = _box(run), run.rank
        disk.make_dir(self._box)
        name = self._box / f"rank{run.rank}"
        heartbeat = Heartbeat(Claim.new(name, "job", manager._settings.stale_secs))
        leave = weakref.finalize(manager, _leave, name, heartbeat)  # also called at the exit
        manager._open().after_close = leave

    def give(self, label: object, counters: Counters, state: dict[str, Any]) -> None:
        with disk.replacing(_part(self._box, label, counters, self._rank)) as file:
            _states.write(state, file)


def _leave(name: Path, heartbeat: Heartbeat) -> None:
    if heartbeat.claim.pid == os.getpid():  # and not a forked worker
        error = sys.exception() or getattr(sys, "last_value", None)
        is_finished = status_after(error) == "finished"
        with suppress(OSError):  # the next attempt has cleared the place
            name.with_suffix(".finished" if is_finished else ".failed").touch()
        heartbeat.end()


class Collector:
    """Rank 0's side. It learns which ranks save too, and waits for those."""

    def __init__(self, manager: LoggerManager, run: Run) -> None:
        self._box, self._settings, self._watch = _box(run), manager._settings, Watch()
        shared = ", and give the nodes a logging.cache_dir that they share"
        self._more_advice = shared if is_in_a_bucket(manager) else ""
        #: The ranks that are known to save.
        self._savers: set[int] = set()
        #: Those that did not come, and are not waited for until they turn out to be only late.
        self._absent: set[int] = set()
        #: The checkpoints that were written without some rank.
        self._lacking: set[tuple[str, Counters]] = set()

    def expect(self, ranks: Iterable[int]) -> None:
        """These have saved in an earlier attempt, which may have had more of them."""
        self._savers |= {rank for rank in ranks if rank < _launch_size()}

    def collect(self, label: object, counters: Counters) -> dict[int, Any]:
        """The states by rank. It raises if a rank that saves has died without its part."""
        states: dict[int, Any] = {}
        began = time.monotonic()
        self._drop_late_parts(_tag(label), counters)
        while True:
            waited, names = time.monotonic() - began, self._names()
            self._savers |= {int(found[1]) for name in names if (found := _SIGN.match(name))}
            ranks, dead = {*range(1, _launch_size()), *self._savers} - states.keys(), []
            waiting = {r for r in ranks - self._absent if f"rank{r}.finished" not in names}
            if waited > _QUICK_SECS:
                lives = {rank: self._life_of(rank, names) for rank in waiting}
                dead = [rank for rank, life in lives.items() if life is Life.DEAD]
                waiting = {rank for rank in waiting if not self._is_over(rank, lives[rank], waited)}
                names = self._names()  # a rank may have handed its part over, and then ended
            for rank in sorted(ranks):
                if (part := _part(self._box, label, counters, rank)).name in names:
                    states[rank] = _states.read(part)
                    part.unlink()
                elif rank in dead:
                    raise LoggingError(
                        f"rank {rank} has ended before it saved its random state, so there is no "
                        f"checkpoint of epoch {counters[0]}. Resume the run from the one before"
                    )
            if not waiting - states.keys():
                break
            time.sleep(min(0.002 + waited / 10, 0.2))
        if missing := ranks - states.keys():
            self._lacking.add((_tag(label), counters))
            self._report(missing - self._absent, counters)
        self._absent = missing
        return states

    def _names(self) -> set[str]:
        return set(os.listdir(self._box)) if self._box.is_dir() else set()

    def _drop_late_parts(self, tag: str, counters: Counters) -> None:
        for part in filter(None, map(_PART.fullmatch, self._names())):
            theirs = int(part[2]), int(part[3]), int(part[4])
            if part[1] == tag and theirs < counters:
                (self._box / part[0]).unlink()
                if (tag, theirs) in self._lacking:
                    self._absent.discard(int(part[5]))

    def _life_of(self, rank: int, names: set[str]) -> Life | None:
        """None for a rank that has no heartbeat, as it has not saved so far."""
        name = self._box / f"rank{rank}"
        claim = next(claims_to(name), None) if names else None
        life = self._watch.life_of(claim) if claim else None
        if name.with_suffix(".finished").exists():
            return None
        return Life.DEAD if name.with_suffix(".failed").exists() else life

    def _is_over(self, rank: int, life: Life | None, waited: float) -> bool:
        """Whether to stop waiting. A rank that may be dead is waited for until that is known."""
        patience, stale = self._settings.patience_secs, self._settings.stale_secs
        limit = max(patience, stale) if rank in self._savers else patience
        return waited > limit and life in (None, Life.ALIVE)

    def _report(self, missing: set[int], counters: Counters) -> None:
        if missing:
            savers = missing & self._savers
            (warn if savers else announce)(
                f"Rank {min(savers or missing)} has not saved along with rank 0 at {counters}, so "
                "that checkpoint lacks its random state. To have it, call save on every rank, with "
                "the same counters" + self._more_advice
            )


def _launch_size() -> int:
    launch = Launch.detect()
    if launch.is_task:  # with no group, each task may be an experiment of its own
        return dist.get_world_size() if in_a_group() else 1
    return launch.size


_sides: weakref.WeakKeyDictionary[LoggerManager, Giver | Collector] = weakref.WeakKeyDictionary()


def side_of(manager: LoggerManager) -> Giver | Collector | None:
    """This process's side, for all checkpointers of a manager. None if there is no run.

    A rank that asks for its side is from then on expected to save.
    """
    manager = manager._outermost()  # type: ignore[assignment]
    if manager not in _sides and (run := run_of(manager)):
        _sides[manager] = (Giver if run.rank else Collector)(manager, run)
    return _sides.get(manager)

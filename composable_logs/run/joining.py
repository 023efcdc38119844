"""How a rank finds the run that rank 0 has opened.

It joins an attempt that is of its launch, has its params and is alive. They meet in `run.json`,
which needs a file system or a bucket that they share, and no process group.
"""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from composable_logs.core.errors import LoggingError, announce
from composable_logs.core.fence import Fence
from composable_logs.run import lock
from composable_logs.run.comparison import compare
from composable_logs.run.heartbeat import Life, Watch, claims_to, this_machine
from composable_logs.run.job import Job
from composable_logs.run.launch import Launch
from composable_logs.run.manifest import Manifest, run_dirs
from composable_logs.run.params import fingerprint, identity
from composable_logs.run.settings import RunSettings
from composable_logs.run.site import Site

#: The longest wait for rank 0, beyond the time that it may itself wait for a dead job.
WAIT_SECS = 300.0
#: For so long a rank looks for a run with its own params, before it settles for its launch's.
_CHOOSY_SECS = 5.0
_QUIET_SECS = 20.0
#: Params that launchers and users set for each rank, at any depth.
_OF_A_RANK = ("local_rank", "global_rank", "node_rank", "device", "gpu")
SEATS_DIR = ".ranks"
_IMPORTED_AT = time.time()


class Seat(NamedTuple):
    """A rank's place in an attempt. It is a file, which one process alone can make."""

    dir: Path
    run: Manifest
    rank: int

    @property
    def path(self) -> Path:
        return self.dir / SEATS_DIR / f"{len(self.run.attempts)}-{self.rank}"

    def take(self) -> bool:
        self.path.parent.mkdir(exist_ok=True)
        try:
            self.path.touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def moved_to(self, directory: Path) -> "Seat":
        """For a rank that works in another directory than the one in which it found the run."""
        moved = self._replace(dir=directory)
        moved.take()
        return moved

    def fence(self) -> Fence:
        path, lock_file = self.path, self.dir / lock.FILE_NAME
        return Fence(self.dir, lambda: path.exists() or not lock_file.exists())


def clear_seats(directory: Path) -> None:
    """The ranks of earlier attempts, if any is still alive, then write no more."""
    shutil.rmtree(directory / SEATS_DIR, ignore_errors=True)


def purpose(job: Job, settings: RunSettings, rank: int = 0) -> dict[str, str]:
    """What rank 0 notes in its attempt: hashes of the params, and of how it opens the run."""
    how = bool(settings.resume), bool(settings.fork_from), settings.resume_epoch
    params = identity(job.params, job.volatile, _ignored(settings))
    # `rank` may be a LoRA's, so it is left out only where it is this process's.
    shared = {k: v for k, v in params.items() if (k.rpartition(".")[2], v) != ("rank", rank)}
    return {"launch_params": fingerprint(shared), "launch_mode": fingerprint({"how": how})}


def _ignored(settings: RunSettings) -> list[str]:
    return [*settings.resume_ignore, *_OF_A_RANK, *(f"*.{key}" for key in _OF_A_RANK)]


class Search:
    """One rank's wait for rank 0 to open its run and choose the restore state."""

    def __init__(self, site: Site, settings: RunSettings, job: Job, launch: Launch) -> None:
        self._site, self._settings, self._job, self._launch = site, settings, job, launch
        self._experiment = settings.experiment_name or job.name
        self._purpose = purpose(job, settings, launch.rank)
        resume = settings.resume
        self._given = None if isinstance(resume, bool) else site.named("resume", resume)
        self._watch = Watch()
        #: An attempt that may be of this launch but has other params, and when it was first seen.
        self._other: Seat | None = None
        self._other_since = 0.0

    def seat(self) -> Seat | None:
        """None for a task of `srun` or `mpirun` that turns out to be an experiment of its own."""
        seat = self._wait()
        self._launch.settle(alone=seat is None)
        return seat

    def _wait(self) -> Seat | None:
        began, has_said = time.monotonic(), False
        limit = WAIT_SECS + self._settings.stale_secs
        while (now := time.monotonic()) < began + limit:
            free = sorted(self._free_seats(), key=self._nearness)
            for seat in filter(self._is_alike, free):
                if seat.take():
                    return seat
            if other := self._settle_for([seat for seat in free if not self._is_alike(seat)]):
                if self._launch.may_go_alone:
                    announce(
                        f"Task {other.rank} gets a run of its own, beside task 0's {other.dir}. "
                        + self._differences(other)
                    )
                    return None
                if other.take():
                    announce(f"Rank {other.rank} joins {other.dir}. {self._differences(other)}")
                    return other
            if now > began + _QUIET_SECS and not has_said:
                announce(f"Rank {self._launch.rank} is waiting {self._wanted()}")
                has_said = True
            # A look at thousands of runs is slow, so the pause grows with it.
            time.sleep(max(self._site.pause, 2 * (time.monotonic() - now)))
        raise LoggingError(
            f"rank {self._launch.rank} waited {limit:.0f} s {self._wanted()} Every rank must build "
            "the logger, on a file system that they share. If this process is an experiment of "
            "its own, set RANK=0 and WORLD_SIZE=1"
        )

    def _settle_for(self, others: list[Seat]) -> Seat | None:
        """One with other params will do after a while, if it can only be of this launch."""
        launch = self._launch
        sure = [seat for seat in others if launch.is_sure_of(seat.run.attempts[-1])]
        other = next(iter(sure or others), None)
        if other and not (self._other and self._other.path == other.path):
            self._other, self._other_since = other, time.monotonic()
        if not sure or time.monotonic() < self._other_since + _CHOOSY_SECS:
            return None
        return other if other and (launch.may_go_alone or self._is_same_job(other)) else None

    def _free_seats(self) -> Iterator[Seat]:
        for directory in self._dirs():
            try:
                seat = Seat(directory, Manifest.read(directory), self._launch.rank)
            except LoggingError:
                continue
            attempt = seat.run.attempts[-1]
            is_ours = "restored" in attempt and self._launch.includes(attempt)
            if is_ours and not seat.path.exists() and self._is_current(directory, attempt):
                yield seat

    def _dirs(self) -> set[Path]:
        given = {self._site.find(self._given)} if self._given else set()
        is_anywhere = not given or self._launch.may_go_alone
        return given | set(run_dirs(self._site.listed()) if is_anywhere else ())

    def _is_current(self, directory: Path, attempt: dict[str, Any]) -> bool:
        """Whether it is of this start of the launch, and not of one that was killed just before."""
        launch = self._launch
        if launch.has_a_name and launch.may_go_alone:  # it need not share task 0's fate
            return True
        if attempt["status"] != "running":  # a rank 0 with little to do may be done already
            slack = 60 if launch.is_sibling_of(attempt) else 0
            is_recent = launch.has_a_name or attempt.get("ended", 0) > _IMPORTED_AT - slack
            return bool(is_recent and attempt["status"] != "interrupted")
        claims = claims_to(directory / lock.FILE_NAME)
        if (claim := next((c for c in claims if c.token == attempt.get("holder")), None)) is None:
            return False
        if claim.machine == this_machine():
            return not claim.is_void()
        return self._watch.life_of(claim) is Life.ALIVE

    def _nearness(self, seat: Seat) -> tuple[bool, float]:
        attempt = seat.run.attempts[-1]
        return not self._launch.is_sibling_of(attempt), -attempt["started"]

    def _is_alike(self, seat: Seat) -> bool:
        params = seat.run.attempts[-1].get("launch_params")
        return self._is_opened_alike(seat) and params == self._purpose["launch_params"]

    def _is_opened_alike(self, seat: Seat) -> bool:
        if seat.run.attempts[-1].get("launch_mode") != self._purpose["launch_mode"]:
            return False
        if self._given:
            return seat.dir.resolve() == self._given.resolve()
        # Lightning's launcher gives the Hydra job of each further rank a name of its own.
        is_renamed = self._experiment.startswith("train_ddp_process_")
        return is_renamed or seat.run.experiment_name == self._experiment

    def _is_same_job(self, seat: Seat) -> bool:
        """False if rank 0 is still at an earlier job of the same multirun."""
        is_other = self._job.sweep and seat.run.attempts[-1]["overrides"] != self._job.overrides
        return self._is_opened_alike(seat) and not is_other

    def _differences(self, seat: Seat) -> str:
        """In words, why that seat's run is not plainly this rank's."""
        keys = [*compare(seat.run, self._job, _ignored(self._settings)).changed][:8]
        if not keys:
            return "That run has other params, or is opened in another way."
        return (
            f"That run has another {', '.join(keys)}. If ranks of one experiment differ so, set "
            f"logging.resume_ignore=[{','.join(keys)}]."
        )

    def _wanted(self) -> str:
        wanted = f"for rank 0 to open a run under {self._site}."
        if self._other is None:
            return wanted
        return f"{wanted} It has not joined {self._other.dir}. {self._differences(self._other)}"

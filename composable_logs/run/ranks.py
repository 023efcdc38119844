"""The processes of one distributed launch, and how the others find rank 0's run.

They meet in `run.json`, which needs a file system that they share and no process group.
"""

import os
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from composable_logs.core.errors import LoggingError
from composable_logs.run.lock import is_locked
from composable_logs.run.manifest import Manifest, run_dirs

WAIT_SECS = 300.0
_LAUNCH_VARIABLES = (
    "MASTER_ADDR",
    "MASTER_PORT",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
)


@dataclass(frozen=True)
class Launch:
    rank: int
    #: Alike in all processes of a launch; empty for a process that is on its own.
    token: str

    @classmethod
    def detect(cls) -> "Launch":
        env = os.environ
        token = "/".join(filter(None, map(env.get, _LAUNCH_VARIABLES)))
        if "RANK" in env and "WORLD_SIZE" in env:
            return cls(max(int(env["RANK"]), 0), token or "rank")
        if "LOCAL_RANK" in env:  # Lightning's own launcher, which numbers ranks within a node
            rank = int(env["LOCAL_RANK"]) + 1000 * int(env.get("NODE_RANK", "0"))
            return cls(max(rank, 0), token)
        if int(env.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
            job = (env.get(f"SLURM_{name}", "") for name in ("JOB_ID", "STEP_ID", "RESTART_COUNT"))
            return cls(int(env["SLURM_PROCID"]), "/".join(job))
        return cls(0, token)  # RANK on its own may mean anything, such as a LoRA's

    def signature(self) -> dict[str, Any]:
        """What rank 0 notes in its attempt."""
        host = socket.gethostname()
        return {"host": host, "pid": os.getpid(), "ppid": os.getppid(), "launch": self.token}

    def join(self, root: Path, experiment: str, given: Path | None) -> tuple[Path, Manifest]:
        """Wait until rank 0 has opened its run and chosen the restore state."""
        deadline = time.monotonic() + WAIT_SECS
        while time.monotonic() < deadline:
            for _, directory, run in sorted(self._candidates(root, experiment, given)):
                seat = directory / ".ranks" / f"{len(run.attempts)}-{self.rank}"
                seat.parent.mkdir(exist_ok=True)
                try:
                    seat.touch(exist_ok=False)
                except FileExistsError:  # taken by this rank in an earlier launch or job
                    continue
                return directory, run
            time.sleep(0.05)
        raise LoggingError(
            f"rank {self.rank} waited {WAIT_SECS:.0f} s for rank 0 to open a run under {root}. "
            "Every rank must build the logger, on a file system that they share. If this process "
            "is an experiment of its own, set RANK=0 and WORLD_SIZE=1"
        )

    def _candidates(
        self, root: Path, experiment: str, given: Path | None
    ) -> list[tuple[float, Path, Manifest]]:
        found = []
        for directory in [given] if given else run_dirs(root):
            try:
                run = Manifest.read(directory)
            except LoggingError:
                continue
            attempt = run.attempts[-1]
            # Lightning's launcher gives the Hydra job of each further rank a name of its own.
            renamed = experiment.startswith("train_ddp_process_")
            same_experiment = given or renamed or run.experiment_name == experiment
            if same_experiment and "restored" in attempt and self._is_ours(attempt, directory):
                found.append((-attempt["started"], directory, run))
        return found

    def _is_ours(self, attempt: dict[str, Any], directory: Path) -> bool:
        here = attempt["host"] == socket.gethostname()
        if here and attempt["pid"] == os.getppid():  # rank 0 started this process
            return is_locked(directory)
        if not self.token or attempt["launch"] != self.token:
            return False
        # A rank 0 with little to do may be done before this rank is up.
        siblings = here and attempt["ppid"] == os.getppid()
        return is_locked(directory) or (siblings and attempt.get("ended", 0) > _STARTED - 60)


_STARTED = time.time()


def rank_dir(directory: Path, rank: int) -> Path:
    """Where a rank's children write, given where rank 0's do."""
    return directory / f"rank{rank}" if rank else directory


def child_dir(run_dir: Path, place: Mapping[str, Any], rank: int = 0) -> Path:
    """Where a child writes, given its entry in `run.json`."""
    # The way from the run still holds if the two were moved together.
    near = Path(os.path.normpath(run_dir / place.get("near", place["home"])))
    return rank_dir(near if near.is_dir() else run_dir / str(place["home"]), rank) / str(
        place["dir"]
    )


def ranks_in(directory: Path) -> list[int]:
    """The ranks other than 0 that have written into a run."""
    names = (path.name.removeprefix("rank") for path in directory.glob("rank*") if path.is_dir())
    return sorted(int(name) for name in names if name.isdecimal())

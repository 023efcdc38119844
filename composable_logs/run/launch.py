"""Which rank of which launch this process is, as its launcher tells it in the environment."""

import os
import socket
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from composable_logs.core.errors import LoggingError

#: For each launcher of tasks: the variables with a task's number, their count, and its number on
#: its node. Under Slurm, `mpirun` starts its helpers with `srun`, so Slurm's come last.
_TASK_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)
_OPEN_MPI_IDS = ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports")
_SLURM_IDS = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")
#: Each scheduler's name, by the variable that holds the id of its job.
SCHEDULERS = {"SLURM_JOB_ID": "slurm", "PBS_JOBID": "pbs", "LSB_JOBID": "lsf"}
#: Lightning's launcher numbers ranks within a node, and does not say how many a node has.
_RANKS_OF_A_NODE = 1000

#: For a launch of tasks, once it is known: whether this one is an experiment of its own.
_goes_alone: dict[str, bool] = {}


@dataclass(frozen=True)
class Launch:
    """The processes that were started together, as one of them sees it."""

    rank: int
    #: Where torch's ranks meet, and which call of `srun` or `mpirun` it is. Either may be empty.
    address: str = ""
    step: str = ""
    #: Whether it is a task of `srun` or `mpirun`, which may as well be an experiment of its own.
    is_task: bool = False

    @classmethod
    def detect(cls) -> "Launch":
        env, task = os.environ, _task()
        address, step = _address(), _step() if task else ""
        if _goes_alone.get(step):
            return cls(0)
        # RANK on its own may be anything, as a LoRA's.
        if env.get("WORLD_SIZE") and (rank := _number("RANK")) is not None:
            return cls(max(rank, 0), address or "rank", step)
        local = _number("LOCAL_RANK")
        node = _number("NODE_RANK") if local is not None or env.get("MASTER_ADDR") else None
        if task and (local is None or (node is None and local == task[1])):
            return cls(task[0], address, step, is_task=True)
        return cls(max((local or 0) + _RANKS_OF_A_NODE * (node or 0), 0), address, step)

    @property
    def size(self) -> int:
        """How many ranks it has at least. Lightning's launcher does not tell rank 0 in time."""
        task = next((count for _, count, _ in _TASK_VARIABLES if os.environ.get(count)), "")
        size = os.environ.get(task if self.is_task else "WORLD_SIZE", "").strip()
        return int(size) if size.isdecimal() else 1

    @property
    def may_go_alone(self) -> bool:
        """Whether nothing but its params can tell if it is a part of task 0's experiment."""
        distributed = sys.modules.get("torch.distributed")
        in_a_group = distributed and distributed.is_available() and distributed.is_initialized()
        return self.is_task and self.rank > 0 and not in_a_group and self.step not in _goes_alone

    def settle(self, *, alone: bool) -> None:
        """A task that goes alone is rank 0 from now on, for its checkpoints too."""
        if self.is_task:
            _goes_alone.setdefault(self.step, alone)

    def signature(self) -> dict[str, Any]:
        """What rank 0 notes in its attempt."""
        where = {"host": socket.gethostname(), "pid": os.getpid(), "ppid": os.getppid()}
        return where | {"launch": self.address, "launch_step": self.step, "agent": _agent()}

    def includes(self, attempt: dict[str, Any]) -> bool:
        """Whether an attempt's rank 0 may be of this launch."""
        if _is_parent(attempt):
            return True
        if self.is_task or not attempt.get("launch"):
            return bool(self.step) and attempt.get("launch_step") == self.step
        if not self.address or attempt["launch"] != self.address:
            return False
        on_first_node = os.environ.get("GROUP_RANK") == "0"
        return not on_first_node or (ran_on_this_host(attempt) and attempt.get("agent") == _agent())

    def is_sure_of(self, attempt: dict[str, Any]) -> bool:
        """For one that it `includes`: whether no other job can look the same."""
        if self.is_task:
            return self.has_a_name or self.is_sibling_of(attempt)
        has_a_host = bool(os.environ.get("MASTER_ADDR")) and not _meets_on_loopback()
        has_an_id = os.environ.get("TORCHELASTIC_RUN_ID", "") not in ("", "none")
        return has_a_host or has_an_id or _is_parent(attempt) or self.is_sibling_of(attempt)

    def is_sibling_of(self, attempt: dict[str, Any]) -> bool:
        """Whether one process has started both."""
        if not ran_on_this_host(attempt) or attempt.get("agent") != _agent():
            return False
        return bool(_agent()) or attempt["ppid"] == os.getppid()

    @property
    def has_a_name(self) -> bool:
        """Whether the launcher has given it a name that no earlier launch had."""
        return self.is_task and self.step.startswith(("mpi/", "slurm/"))


def _number(variable: str) -> int | None:
    """None if it is not set, or empty: a container that passes on an unset one leaves it so."""
    text = os.environ.get(variable, "").strip()
    try:
        return int(text) if text else None
    except ValueError:
        raise LoggingError(
            f"the environment variable {variable} is {text!r}. It tells which rank this process "
            "is, so it must be a whole number, or not be set"
        ) from None


def _task() -> tuple[int, int | None] | None:
    """Its number among several tasks, and its number on its node."""
    for number, count, local in _TASK_VARIABLES:
        if os.environ.get(number) and (tasks := _number(count)):
            return (_number(number) or 0, _number(local)) if tasks > 1 else None
    return None


def _step() -> str:
    env = os.environ
    if env.get("OMPI_COMM_WORLD_RANK") and (name := _joined(_OPEN_MPI_IDS)):
        return f"mpi/{name}"
    if env.get("SLURM_STEP_ID"):
        return f"slurm/{_joined(_SLURM_IDS)}"
    return f"tasks/{_joined(SCHEDULERS)}"


def _address() -> str:
    """Where torch's ranks meet, as a name for the launch.

    It leaves out the count of restarts, which each of torchrun's agents keeps for itself.
    """
    parts = ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID")
    return _joined((*parts, *SCHEDULERS) if _meets_on_loopback() else parts)


def _agent() -> str:
    """Which of torchrun's agents has started it, and in which round: each has a folder for that."""
    return os.path.dirname(os.path.dirname(os.environ.get("TORCHELASTIC_ERROR_FILE", "")))


def _meets_on_loopback() -> bool:
    return os.environ.get("MASTER_ADDR", "").startswith(("127.", "localhost", "::1", "0.0.0.0"))


def _joined(names: Iterable[str]) -> str:
    return "/".join(filter(None, map(os.environ.get, names)))


def ran_on_this_host(attempt: dict[str, Any]) -> bool:
    return attempt.get("host") == socket.gethostname()


def _is_parent(attempt: dict[str, Any]) -> bool:
    return ran_on_this_host(attempt) and attempt["pid"] == os.getppid()

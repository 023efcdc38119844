"""A checkpoint that is a directory, which all ranks write together and each reads by itself.

It is one of torch's distributed checkpoints, with the DTensors and the tensors that ranks have in
common. `rank<N>.pt` beside them has the rest of a rank's state, with gaps where those belong.
"""

import hashlib
import math
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.api import CheckpointException

from composable_logs.core import disk
from composable_logs.core.errors import LoggingError, announce
from composable_logs.core.mark import Counters
from composable_logs.core.tensors import is_dtensor
from composable_logs.host.status import raised_by_a_handler
from composable_logs.integrations import _states
from composable_logs.integrations._layouts import Layout, ranks_of, split_dims, summed
from composable_logs.integrations._roll_call import roll_call_of
from composable_logs.integrations._states import Place

Result = TypeVar("Result")
#: The longest that rank 0 waits for the others to begin saving.
_WAIT_SECS = 300.0
_QUIET_SECS = 30.0


def meet_to_save(counters: Counters) -> None:
    rule = "Every rank must save a sharded model, with the same counters"
    _meet(f"save the checkpoint at {counters}", rule, math.inf if dist.get_rank() else _WAIT_SECS)


def meet_to_restore(path: Path | None) -> None:
    """Raise unless all ranks load the same checkpoint. Parts of two would make a false model."""
    _meet("restore", "Every rank must restore a sharded model", math.inf)
    chosen = on_each_rank(lambda: path and path.resolve())
    if len({one and one.parts[-3:] for one in chosen}) > 1:  # nodes may mount the root apart
        other = next(one for one in chosen if one != chosen[0])
        raise LoggingError(
            f"the ranks have chosen different checkpoints: {chosen[0]} and {other}. Give each the "
            "same logging.resume_epoch, and the variables RANK and WORLD_SIZE"
        )


def _meet(what: str, rule: str, most_secs: float) -> None:
    """Raise unless every rank comes to do that. Until then no collective is entered."""
    roll_call, has_said = roll_call_of(range(dist.get_world_size())), False

    def say(waited: float) -> None:
        nonlocal has_said
        if waited > _QUIET_SECS and not has_said:
            announce(f"Rank {dist.get_rank()} is waiting for the others to {what}. {rule}")
            has_said = True

    if not roll_call.all_come("checkpoint", what, min(roll_call.group_secs, most_secs), say):
        raise LoggingError(f"some rank has not come to {what}. {rule}")


def on_each_rank(action: Callable[[], Result]) -> list[Result]:
    """Each rank's result. If the action fails on one, it raises on all, so that none waits."""
    result, error = None, None
    try:
        result = action()
    except Exception as caught:
        error = caught
    outcomes: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(outcomes, (result, error and f"{type(error).__name__}: {error}"))
    if error is not None:
        raise error
    for rank, (_, failure) in enumerate(outcomes):
        if failure:
            raise LoggingError(f"rank {rank} could not save the checkpoint: {failure}")
    return [result for result, _ in outcomes]


def on_rank_0(action: Callable[[], Result]) -> Any:
    return on_each_rank(lambda: None if dist.get_rank() else action())[0]


def write(directory: Path, state: Callable[[], dict[str, Any]]) -> None:
    """Fill an empty directory. When this returns, every rank's part is on the disk."""
    saved: dict[str, Any] = {}
    on_each_rank(lambda: saved.update(state()))
    tensors = _states.values_in(saved["objects"], lambda v: is_dtensor(v) or _is_plain(v))
    own = {place: _digest(tensor) for place, tensor in tensors.items() if not is_dtensor(tensor)}
    # torch would keep any one rank's copy, and buffers such as a batch norm's differ.
    rank_0s = on_rank_0(lambda: own)
    stored: dict[str, Any] = {}
    gaps: dict[Place, tuple[str, list[int | None] | None]] = {}
    for place, tensor in tensors.items():
        if is_dtensor(tensor):
            key = _new_key(place, ranks_of(tensor), stored)
            stored[key], gaps[place] = summed(tensor.detach()), (key, split_dims(tensor))
        elif own[place] == rank_0s.get(place) and len(place) > 1:  # and so is no generator's
            key = _new_key(place, None, stored)
            stored[key], gaps[place] = tensor.detach(), (key, None)
    objects = _states.mapped(saved["objects"], lambda place, v: None if place in gaps else v)
    rest = {**saved, "objects": objects, "gaps": gaps, "world_size": dist.get_world_size()}
    on_each_rank(partial(_write_rest, directory / f"rank{dist.get_rank()}.pt", rest))
    try:
        dcp.save(stored, storage_writer=dcp.FileSystemWriter(directory))  # type: ignore[attr-defined]
    except CheckpointException as error:  # which `except Exception` would not catch
        rank, (cause, _) = min(error.failures.items())
        raise LoggingError(f"rank {rank} could not save the checkpoint: {cause!r}") from error


def _write_rest(path: Path, rest: dict[str, Any]) -> None:
    if not path.parent.is_dir():
        raise LoggingError(f"{path.parent.parent} is not on a file system that the ranks share")
    with disk.replacing(path) as file:
        _states.write(rest, file)


def _is_plain(value: Any) -> bool:
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout is not torch.strided:
        return False
    return not (value.is_quantized or value.is_nested or value.is_meta) and value.numel() > 0


def _digest(tensor: torch.Tensor) -> str:
    flat = tensor.detach().cpu().resolve_conj().resolve_neg().reshape(-1)
    flat = flat if flat.stride(0) == 1 else flat.clone(memory_format=torch.contiguous_format)
    content = hashlib.sha256(flat.view(torch.uint8).numpy()).hexdigest()  # type: ignore[arg-type]
    return f"{tensor.dtype} {tuple(tensor.shape)} {content}"


def _new_key(place: Place, ranks: tuple[int, ...] | None, taken: dict[str, Any]) -> str:
    """As torch would name it. Ranks of different meshes may have different tensors at one place."""
    key = ".".join(map(str, place))
    if ranks is not None and len(ranks) < dist.get_world_size():
        key += f"@rank{ranks[0]}"
    while key in taken:
        key += "'"
    return key


class DirectoryReader:
    """One rank's reader of such a directory. It needs no group, nor as many ranks as saved it."""

    def __init__(self, directory: Path, rank: int) -> None:
        self._dir = directory
        try:
            #: As in a checkpoint that is one file, but with gaps.
            self.saved: dict[str, Any] = _states.read(directory / "rank0.pt")
            if 0 < rank < self.saved["world_size"]:  # a rank that was not there gets rank 0's
                self.saved = _states.read(directory / f"rank{rank}.pt")
            with (directory / ".metadata").open("rb") as file:
                self._metadata = _MetadataUnpickler(file).load()
        except FileNotFoundError as error:
            raise self._incomplete(error) from error
        #: The part with this rank's random state and generators, if there is one.
        self.own = self.saved if rank < self.saved["world_size"] else None

    def state(self, name: str, layout: Layout) -> Any:
        """An object's state, with its tensors laid out as that object needs them."""
        targets: dict[str, Any] = {}

        def fill(place: Place, value: Any) -> Any:
            if (gap := self.saved["gaps"].get((name, *place))) is None:
                return layout.fitted(place, value)
            key, dims = gap
            # torch would unpickle any entry but a tensor's with no check.
            entry = self._metadata.state_dict_metadata[key]
            if type(entry) is not dcp.TensorStorageMetadata:  # type: ignore[attr-defined]
                raise LoggingError(f"{self._dir} has no tensor {key!r}")
            targets[key] = layout.empty(place, entry.size, entry.properties.dtype, dims)
            return targets[key]

        state = _states.mapped(self.saved["objects"][name], fill)
        # The steps of `dcp.load`, which would either be a collective or warn that it is none.
        planner = dcp.DefaultLoadPlanner(flatten_state_dict=False)  # type: ignore[attr-defined]
        files = dcp.FileSystemReader(self._dir)  # type: ignore[attr-defined]
        planner.set_up_planner(targets, self._metadata, True)
        files.set_up_storage_reader(self._metadata, True)
        try:
            files.read_data(planner.create_local_plan(), planner).wait()
        except FileNotFoundError as error:
            raise self._incomplete(error) from error
        except Exception as error:  # unpickling what is damaged can raise any kind
            if raised_by_a_handler(error):
                raise
            raise LoggingError(f"{name!r} cannot be read from {self._dir}: {error}") from error
        return state

    def _incomplete(self, error: FileNotFoundError) -> LoggingError:
        return LoggingError(
            f"{error.filename} is missing, so {self._dir} is not a whole checkpoint of "
            "Checkpointer's. Set logging.resume_epoch to another"
        )


class _MetadataUnpickler(pickle.Unpickler):
    """An unpickler that builds only the plain classes of `.metadata`, unlike torch's own."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        if name not in _METADATA_NAMES.get(module, ()):
            raise LoggingError(f"a checkpoint's .metadata names {module}.{name}, which is not run")
        return super().find_class(module, name)


_METADATA_NAMES = {
    "pathlib": ("PosixPath",),
    "pathlib._local": ("PosixPath",),
    "torch": ("Size",),
    "torch.serialization": ("_get_layout",),
    "torch.distributed.checkpoint.filesystem": ("_StorageInfo",),
    "torch.distributed.checkpoint.metadata": (
        "ChunkStorageMetadata",
        "Metadata",
        "MetadataIndex",
        "StorageMeta",
        "TensorProperties",
        "TensorStorageMetadata",
        "_MEM_FORMAT_ENCODING",
    ),
}

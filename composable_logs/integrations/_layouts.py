"""How an object's tensors are laid over the ranks, so that a saved state can be fitted to it."""

import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch.optim import Optimizer

from composable_logs.core.errors import ConfigError
from composable_logs.core.tensors import is_dtensor, is_sharded
from composable_logs.integrations._optimizers import found_in
from composable_logs.integrations._roll_call import in_a_group
from composable_logs.integrations._states import Place, values_in


def refuse_fsdp1(name: str, item: Any) -> None:
    """Its parts are plain tensors, so rank 0's would pass for the whole."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    if fsdp is None or not isinstance(item, torch.nn.Module):
        return
    for module in fsdp.FullyShardedDataParallel.fsdp_modules(item):
        if module.sharding_strategy is not fsdp.ShardingStrategy.NO_SHARD:
            raise ConfigError(
                f"{name!r} is sharded by FullyShardedDataParallel, which Checkpointer cannot save. "
                "Use fully_shard, or give save_data a function of your own"
            )


def ranks_of(tensor: Any) -> tuple[int, ...]:
    return tuple(sorted(tensor.device_mesh.mesh.flatten().tolist()))


def split_dims(tensor: Any) -> list[int | None]:
    """For each dimension of a DTensor's mesh, the tensor's dimension that it splits, if any."""
    return [getattr(place, "dim", None) for place in tensor.placements]


class Layout:
    """The DTensors of one object: those in its state, and its optimisers' parameters."""

    def __init__(self, item: Any) -> None:
        self._in_state: dict[Place, Any] = {}
        self._parameters: list[list[Any]] = []
        may_have_any = in_a_group() and "torch.distributed.tensor" in sys.modules
        if not may_have_any or isinstance(item, torch.Generator):
            return
        self._parameters = [
            [parameter for group in optimizer.param_groups for parameter in group["params"]]
            for optimizer in found_in(item, Optimizer)
        ]
        # Some optimisers, such as ZeroRedundancyOptimizer, give their state on one rank only.
        may_refuse = self._parameters and not self._dtensors()
        if isinstance(item, torch.nn.Module) or not (may_refuse or isinstance(item, Optimizer)):
            self._in_state = values_in(item.state_dict(), is_dtensor)

    @property
    def is_sharded(self) -> bool:
        return any(map(is_sharded, self._dtensors()))

    def fitted(self, place: Place, value: Any) -> Any:
        """A whole tensor as a DTensor, if the object has one there. Anything else as it is."""
        is_tensor = isinstance(value, torch.Tensor) and not is_dtensor(value)
        if not is_tensor or (like := self._like(place, value.shape)) is None:
            return value
        from torch.distributed.tensor import distribute_tensor

        return distribute_tensor(value, like.device_mesh, _placements(like), src_data_rank=None)

    def empty(
        self, place: Place, shape: torch.Size, dtype: torch.dtype, dims: Sequence[int | None] | None
    ) -> Any:
        """The tensor to read a saved one into. `dims` is how that was split, if a DTensor."""
        if (like := self._like(place, shape)) is not None:
            return _empty(shape, dtype, like, _placements(like))
        # It has another shape than its parameter, or the object makes it only later.
        near = self._owners(place) or self._dtensors()
        if dims is None or not near or not is_dtensor(near[0]):
            return torch.empty(shape, dtype=dtype)
        from torch.distributed.tensor import Replicate, Shard

        if len(dims) != near[0].device_mesh.ndim:
            dims = [None] * near[0].device_mesh.ndim
        return _empty(shape, dtype, near[0], [Replicate() if d is None else Shard(d) for d in dims])

    def _like(self, place: Place, shape: torch.Size) -> Any:
        """The DTensor that one of this shape, at this place, is laid out like; or None."""
        known = [self._in_state[place]] if place in self._in_state else self._owners(place)
        found = next((one for one in known if one.shape == shape), None)
        return found if is_dtensor(found) else None

    def _owners(self, place: Place) -> list[Any]:
        """The parameters that a place such as `("state", 3, "exp_avg")` may be about."""
        pairs = pairwise(place)
        number = next((n for key, n in pairs if key == "state" and type(n) is int), None)
        if number is None:
            return []
        return [held[number] for held in self._parameters if number < len(held)]

    def _dtensors(self) -> list[Any]:
        parameters = (one for held in self._parameters for one in held if is_dtensor(one))
        return [*self._in_state.values(), *parameters]


def _placements(like: Any) -> list[Any]:
    """A sum that was still open has been saved as its result."""
    from torch.distributed.tensor import Replicate

    return [Replicate() if place.is_partial() else place for place in like.placements]


def summed(tensor: Any) -> Any:
    """The same DTensor with no open sum. If its ranks each hold a term, this is a collective."""
    is_partial = any(place.is_partial() for place in tensor.placements)
    return tensor.redistribute(placements=_placements(tensor)) if is_partial else tensor


def _empty(shape: torch.Size, dtype: torch.dtype, like: Any, placements: list[Any]) -> Any:
    from torch.distributed import tensor

    if shape == like.shape and tuple(placements) == like.placements:
        return torch.empty_like(like, dtype=dtype)  # which stays on the CPU if it is offloaded
    return tensor.empty(shape, dtype=dtype, device_mesh=like.device_mesh, placements=placements)

"""A checkpoint that is one file, which rank 0 writes and every rank reads."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import torch

from composable_logs.core.errors import LoggingError, announce
from composable_logs.core.tensors import is_dtensor, is_sharded
from composable_logs.integrations import _states
from composable_logs.integrations._layouts import Layout

#: The most that an object's tensors may take for each rank to save its own.
_MOST_OWN_BYTES = 2**24


class FileReader:
    """One rank's reader of a checkpoint that is one file."""

    def __init__(self, path: Path, rank: int) -> None:
        self._path, self._rank = path, rank
        self.saved: dict[str, Any] = _states.read(path)
        #: The part with this rank's random state and generators, if there is one.
        self.own: dict[str, Any] | None = (
            self.saved.get("ranks", {}).get(rank) if rank else self.saved
        )

    def state(self, name: str, layout: Layout) -> Any:
        """An object's state, with its tensors laid out as that object needs them."""

        def fit(place: _states.Place, value: Any) -> Any:
            if is_sharded(value) and value.to_local().shape != value.shape:
                raise LoggingError(
                    f"{self._path} has only rank 0's part of {name!r}, as it was saved by a "
                    "release that could not save sharded models. It cannot be restored"
                )
            return layout.fitted(place, value.to_local() if is_dtensor(value) else value)

        return _states.mapped(self._saved_state(name), fit)

    def _saved_state(self, name: str) -> Any:
        own = self.own.get("states", {}) if self.own else {}
        if own.get(name) is not None:
            return torch.load(io.BytesIO(own[name]), map_location="cpu", weights_only=True)
        if name in own and self._rank == 1:
            announce(f"Every rank gets rank 0's {name!r}, as the others could not save theirs")
        return self.saved["objects"][name]


def part_of_a_rank(objects: Mapping[str, Any]) -> dict[str, Any]:
    """What a rank other than 0 adds to the file. Modules and optimisers are the same on all."""
    generators, states = {}, {}
    for name, item in objects.items():
        if isinstance(item, torch.Generator):
            generators[name] = item.get_state()
        elif not isinstance(item, torch.nn.Module | torch.optim.Optimizer):
            states[name] = _packed(item)
    return {"objects": generators, "states": states, "random": _states.random_state()}


def _packed(item: Any) -> bytes | None:
    """Its state as bytes, which rank 0 need not load. None if it is too large, or is refused."""
    try:
        state = item.state_dict()
    except RuntimeError:  # as by a `ZeroRedundancyOptimizer` inside it, on all ranks but one
        return None
    tensors = _states.values_in(state, torch.is_tensor).values()
    if sum(tensor.numel() * tensor.element_size() for tensor in tensors) > _MOST_OWN_BYTES:
        return None
    _states.write(state, packed := io.BytesIO())
    return packed.getvalue()


def write(state: dict[str, Any], others: dict[int, Any], file: BinaryIO) -> None:
    """`others` has the parts of the other ranks."""
    state = state | {"objects": _states.mapped(state["objects"], _whole)}
    _states.write(state | ({"ranks": others} if others else {}), file)


def _whole(place: _states.Place, value: Any) -> Any:
    if is_sharded(value):
        raise LoggingError(
            f"{place[0]!r} has a sharded tensor in its state, and none in its optimiser. Give the "
            "sharded module to Checkpointer as an object of its own"
        )
    return value.to_local() if is_dtensor(value) else value

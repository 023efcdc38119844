"""The nested dicts and lists that `state_dict()` gives: walking them, writing and reading them."""

import copy
import pickle
import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import torch

#: The keys and indices that lead to a value in a state.
Place: TypeAlias = tuple[Any, ...]


def mapped(state: Any, change: Callable[[Place, Any], Any], place: Place = ()) -> Any:
    """The state with each of its innermost values changed. The given one stays as it is."""
    if isinstance(state, dict):
        result = copy.copy(state)  # a module's has its version in an attribute
        for key, value in state.items():
            result[key] = mapped(value, change, (*place, key))
        return result
    if type(state) in (list, tuple):
        return type(state)(mapped(item, change, (*place, i)) for i, item in enumerate(state))
    return change(place, state)


def values_in(state: Any, wanted: Callable[[Any], bool]) -> dict[Place, Any]:
    found = {}

    def note(place: Place, value: Any) -> Any:
        if wanted(value):
            found[place] = value
        return value

    mapped(state, note)
    return found


def write(state: Any, file: BinaryIO) -> None:
    """`weights_only` refuses numpy's numbers, which get in with a computed learning rate."""
    torch.save(mapped(state, lambda _, v: v.item() if isinstance(v, np.generic) else v), file)


def read(path: Path) -> Any:
    """It runs no code from the file."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if "DTensor" not in str(error):
            raise
    from torch.distributed import tensor  # noqa: F401  # which makes its classes known as safe

    return torch.load(path, map_location="cpu", weights_only=True)


def random_state() -> dict[str, Any]:
    kind, keys, *rest = np.random.get_state()
    on_gpu = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if on_gpu else [],
    }


def set_random_state(state: Mapping[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])

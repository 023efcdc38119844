"""Reading torch tensors without importing torch."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_host(tensors: Sequence[Any]) -> list[Any]:
    """The same values in CPU tensors, for one transfer from each device."""
    torch = sys.modules["torch"]
    result = list(tensors)
    by_device = defaultdict(list)
    for i, tensor in enumerate(tensors):
        if not tensor.is_cpu:
            by_device[tensor.device].append(i)
    for members in by_device.values():
        # They travel as bytes: one common dtype would round large integers, or be a float64 that
        # some devices lack.
        parts = [
            tensors[i].detach().to_dense().reshape(-1).clone(memory_format=torch.contiguous_format)
            for i in members
        ]
        parts = [part.view(torch.uint8) for part in parts]
        moved = torch.cat(parts).cpu().split([len(part) for part in parts])
        for i, part in zip(members, moved, strict=True):
            result[i] = part.clone().view(tensors[i].dtype).reshape(tensors[i].shape)
    return result


def as_array(data: Any) -> NDArray[Any]:
    """A numpy view or copy of an array, a tensor or a list."""
    if not is_tensor(data):
        return np.asarray(data)
    data = data.detach().cpu().to_dense()
    if data.is_floating_point() and data.element_size() < 4:  # numpy has no bfloat16 or float8
        data = data.float()
    return np.asarray(data.numpy())

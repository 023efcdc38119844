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


def host_number(value: Any) -> int | float | None:
    """The number in an ordinary CPU tensor with no axis, as a loss is. None for anything else."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor or value.ndim or not value.is_cpu:
        return None
    number = value.item() if value.layout is torch.strided else None
    return number if type(number) in (int, float) else None


def is_dtensor(value: object) -> bool:
    """Whether it is a tensor that is laid over the ranks of a device mesh."""
    return hasattr(type(value), "placements") and is_tensor(value)


def is_sharded(value: Any) -> bool:
    """Whether it is a DTensor of which a rank has only a part."""
    return is_dtensor(value) and not all(place.is_replicate() for place in value.placements)


def why_unreadable(tensor: Any) -> str | None:
    """What keeps this process from reading a tensor by itself, if anything."""
    torch = sys.modules["torch"]
    if type(tensor) is torch.Tensor and not tensor.is_meta:  # as nearly all are
        return None
    if is_sharded(tensor) and tensor.device_mesh.size() > 1:
        return (
            "it is a DTensor, of which this rank has only a part. Call full_tensor() on every "
            "rank, and log the result"
        )
    if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        return "the tensor has no values yet"
    return None


def to_host(tensors: Sequence[Any]) -> list[Any]:
    """The same values in ordinary CPU tensors, for one transfer from each device."""
    torch = sys.modules["torch"]
    result = list(map(_ordinary, tensors))
    by_device = defaultdict(list)
    for i, tensor in enumerate(result):
        if not tensor.is_cpu:
            by_device[tensor.device].append(i)
    for members in by_device.values():
        # They travel as bytes: one common dtype would round large integers, or be a float64 that
        # some devices lack.
        parts = [
            result[i].detach().reshape(-1).clone(memory_format=torch.contiguous_format)
            for i in members
        ]
        parts = [part.view(torch.uint8) for part in parts]
        moved = torch.cat(parts).cpu().split([len(part) for part in parts])
        for i, part in zip(members, moved, strict=True):
            result[i] = part.clone().view(result[i].dtype).reshape(result[i].shape)
    return result


def _ordinary(tensor: Any) -> Any:
    """A dense, unquantised tensor of this process. A nested one becomes flat."""
    if why := why_unreadable(tensor):
        raise TypeError(why)
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor and is_dtensor(tensor):
        tensor = tensor.detach().to_local()
    if tensor.is_nested:
        return torch.cat([part.reshape(-1) for part in tensor.detach().unbind()])
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout is torch.strided else tensor.detach().to_dense()


def as_array(data: Any) -> NDArray[Any]:
    """A numpy view or copy of an array, a tensor or a list, which may hold tensors."""
    if isinstance(data, list | tuple):
        return np.asarray(without_tensors(data))
    if not is_tensor(data):
        return np.asarray(data)
    data = _ordinary(data).detach().cpu().resolve_conj().resolve_neg()
    if data.is_floating_point() and data.element_size() < 4:  # numpy has no bfloat16 or float8
        data = data.float()
    return np.asarray(data.numpy())


def without_tensors(items: Sequence[Any]) -> Sequence[Any]:
    """The same items, with a numpy array for each tensor, also in inner lists."""
    torch = sys.modules.get("torch")
    kinds = {*map(type, items)}
    if torch is None or not any(issubclass(kind, list | tuple | torch.Tensor) for kind in kinds):
        return items
    hosted = iter(to_host([item for item in items if is_tensor(item)]))
    items = [as_array(next(hosted)) if is_tensor(item) else item for item in items]
    return [without_tensors(item) if isinstance(item, list | tuple) else item for item in items]

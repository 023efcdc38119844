"""The statistics that `watch` logs of each tensor. Those of a sharded one are of all its parts."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from composable_logs.core.media import Histogram
from composable_logs.core.tensors import is_dtensor, is_sharded
from composable_logs.integrations._layouts import ranks_of
from composable_logs.integrations._roll_call import roll_call_of
from composable_logs.manager.manager import LoggerManager


def statistics_of(
    tensors: Mapping[str, Any], manager: LoggerManager, scope: str, step: int, *, histograms: bool
) -> dict[str, Any]:
    """Sharded tensors are gathered one by one, if all of their ranks have come to this call."""
    by_ranks = defaultdict(list)
    for name, tensor in tensors.items():
        if is_sharded(tensor):
            by_ranks[ranks_of(tensor)].append(name)
    gathered: dict[str, Any] = {}
    for ranks, names in by_ranks.items():
        roll_call, purpose = roll_call_of(ranks), f"watch {scope}"
        secs = manager._settings.patience_secs
        if not roll_call.is_in_vain(purpose) and roll_call.all_come(purpose, (step, names), secs):
            gathered |= {name: _of_all_parts(tensors[name], histograms) for name in names}
        else:
            manager._open().recorder.health.warnings.once(
                f"watch leaves out {names[0]!r} and the other sharded tensors at step {step}, as "
                f"not all of their ranks called it within {secs:g} s (logging.patience_secs). "
                "Call it on every rank, at the same steps",
                purpose,
            )
    return {
        name: gathered.get(name) if is_sharded(tensor) else _statistics(tensor, histograms)
        for name, tensor in tensors.items()
    }


def _of_all_parts(tensor: Any, histogram: bool) -> dict[str, Any]:
    """The bins are counted now, so that only one whole tensor is in memory at a time."""
    found = _statistics(tensor.to(tensor.device_mesh.device_type).full_tensor(), histogram)
    return found | {"histogram": Histogram(found["histogram"].distribution) if histogram else None}


def _statistics(tensor: Any, histogram: bool) -> dict[str, Any]:
    """As tensors, which the manager fetches from a device in one transfer."""
    values = (tensor.to_local() if is_dtensor(tensor) else tensor).to_dense()
    values = values.abs() if values.is_complex() else values
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    return {
        "mean": values.mean(),
        "std": values.std(correction=0),
        "min": values.min(),
        "max": values.max(),
        "norm": torch.linalg.vector_norm(values),
        "histogram": Histogram(values) if histogram else None,
    }

"""Reading a torchmetrics object without importing torchmetrics, and without a collective."""

import sys
from typing import Any, NamedTuple


class Unreadable(NamedTuple):
    """Stands for a value that has to be left out."""

    why: str


def is_metric(value: object) -> bool:
    metrics, torch = sys.modules.get("torchmetrics"), sys.modules.get("torch")
    if metrics is None or torch is None or not isinstance(value, torch.nn.Module):
        return False
    return isinstance(value, metrics.Metric | metrics.MetricCollection | metrics.MetricTracker)


def computed(metric: Any) -> Any:
    """What `compute()` gives, or an `Unreadable`. The metric is not reset."""
    parts = [part for part in metric.modules() if hasattr(part, "_computed")]
    if not any(part.update_called for part in parts):
        return Unreadable("the metric has had no update since it was made or reset")
    if _would_sync(metric):
        return Unreadable(
            "its compute() waits for the other ranks, which may not read this record. Call "
            "compute() on every rank, and log the result"
        )
    try:
        return metric.compute()
    except (ValueError, RuntimeError) as error:  # as for too few samples
        return Unreadable(f"its compute() failed: {error}")


def _would_sync(module: Any) -> bool:
    """Wrappers, sums and collections of metrics have those as their children."""
    if getattr(module, "_computed", None) is not None:
        return False
    children = list(module.children())
    # One with no state of its own has nothing to gather.
    has_state = bool(getattr(module, "_defaults", None))
    if has_state and module.sync_on_compute and module.distributed_available_fn():
        return True
    return any(map(_would_sync, children))

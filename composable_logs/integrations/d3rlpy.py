"""d3rlpy: `fit(logger_adapter=manager.adapter_factory())` logs and saves, and this loads."""

from typing import Any

import d3rlpy

from composable_logs.integrations._checkpoints import restored_file
from composable_logs.manager.manager import LoggerManager

__all__ = ["restore"]


def restore(manager: LoggerManager, device: bool | int | str = False) -> tuple[Any, int]:
    """The algorithm at the run's checkpoint and the steps it has done; `(None, 0)` if none.

    d3rlpy's model files are pickles, so resume only runs that you trust.
    """
    _, _, steps = manager.restore_data()
    path = restored_file(manager)
    return (None, 0) if path is None else (d3rlpy.load_learnable(str(path), device), steps)

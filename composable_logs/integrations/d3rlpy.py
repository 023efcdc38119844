"""d3rlpy: `fit(logger_adapter=manager.adapter_factory())` logs and saves, and this loads."""

from typing import Any

import d3rlpy

from composable_logs.integrations._checkpoints import restored_file
from composable_logs.integrations._optimizers import warn_of_old_rates
from composable_logs.manager.manager import LoggerManager

__all__ = ["restore"]


def restore(manager: LoggerManager, device: bool | int | str = False) -> tuple[Any, int]:
    """Load the algorithm at the run's checkpoint, and return it with the steps that it has done.

    A new run gives `(None, 0)`. `device` is as in `d3rlpy.load_learnable`. d3rlpy's model files
    are pickles, so resume only runs that you trust.
    """
    _, _, steps = manager.restore_data()
    path = restored_file(manager)
    if path is None:
        return None, 0
    algo = d3rlpy.load_learnable(str(path), device)
    rates = [value for key, value in vars(algo.config).items() if key.endswith("learning_rate")]
    remedy = "For the new one, build the algorithm from a new config, and use copy_q_function_from"
    warn_of_old_rates(manager, rates, f"{remedy} and copy_policy_from")
    return algo, steps

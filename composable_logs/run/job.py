"""What the launcher knows about this process."""

import os
import sys
from dataclasses import dataclass, field
from typing import Any

from composable_logs.run.params import plain_params
from composable_logs.run.secrets import Secrets


@dataclass
class Job:
    """A launch's name, directory, overrides and params."""

    name: str = "run"
    launch_dir: str = field(default_factory=os.getcwd)
    #: The command line's overrides, masked.
    overrides: list[str] = field(default_factory=list)
    #: `id`, `dir` and `job` number, for a job of a multirun.
    sweep: dict[str, Any] | None = None
    #: The app's params, masked, and the unresolved text of those that differ at each launch.
    params: dict[str, Any] = field(default_factory=dict)
    volatile: dict[str, Any] = field(default_factory=dict)


def split_params(params: Any, secrets: Secrets) -> tuple[dict[str, Any], dict[str, Any]]:
    """An app's params, and the unresolved text of those that differ at each launch."""
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf and omegaconf.OmegaConf.is_dict(params):
        from composable_logs.run.config_params import config_params

        return config_params(params, secrets)
    return plain_params(params, secrets), {}

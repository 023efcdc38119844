"""What the launcher knows about this process."""

import os
import sys
from dataclasses import dataclass, field
from typing import Any

from composable_logs.run.params import differing, flat_params, plain_params, stand_in
from composable_logs.run.secrets import MASK, Secrets


@dataclass
class Job:
    """A launch's name, directory, overrides and params."""

    name: str = "run"
    launch_dir: str = field(default_factory=os.getcwd)
    #: The command line's overrides, masked.
    overrides: list[str] = field(default_factory=list)
    #: What it has chosen in each of the app's config groups.
    choices: dict[str, str] = field(default_factory=dict)
    #: `id`, `dir` and `job` number, for a job of a multirun.
    sweep: dict[str, Any] | None = None
    #: Whether its command line takes Hydra's overrides.
    is_hydras: bool = False
    #: Whether `run_name` is a directory that the script has chosen, so that no other is resumed.
    names_its_run: bool = False
    #: For a job of a multirun, the command that launches it alone, masked.
    command: list[str] = field(default_factory=list)
    #: The app's params, masked, and what counts in the place of some when runs are matched.
    params: dict[str, Any] = field(default_factory=dict)
    volatile: dict[str, Any] = field(default_factory=dict)
    #: For params that are objects with a `repr`: a hash of what that may leave out.
    object_digests: dict[str, str] = field(default_factory=dict)


def split_params(params: Any, secrets: Secrets) -> tuple[dict[str, Any], dict[str, Any]]:
    """An app's params and its `volatile` ones, as `identity` takes them."""
    masked, volatile = _split(params, secrets)
    if MASK not in repr(masked):
        return masked, volatile
    # `pool_token=cls` is masked for its name, and is still not the experiment `pool_token=mean`.
    shown, real = flat_params(masked), flat_params(_split(params, secrets.sure_only())[0])
    in_doubt = (key for key in differing(shown, real) if key in shown and key in real)
    return masked, {key: stand_in(real[key]) for key in in_doubt} | volatile


def object_digests(params: Any, secrets: Secrets) -> dict[str, str]:
    found: dict[str, str] = {}
    plain_params(params, secrets, found)
    return found


def _split(params: Any, secrets: Secrets) -> tuple[dict[str, Any], dict[str, Any]]:
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf and omegaconf.OmegaConf.is_dict(params):
        from composable_logs.run.config_params import config_params

        return config_params(params, secrets)
    return plain_params(params, secrets), {}

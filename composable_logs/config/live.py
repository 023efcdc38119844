"""Reaching the app's config as it is now, and recalling what resolving it has erased."""

import copy
import inspect
import re
from dataclasses import replace
from typing import Any

import hydra.utils
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from composable_logs.run.config_params import is_our_node
from composable_logs.run.job import Job
from composable_logs.run.params import differing, flat_params, stand_in
from composable_logs.run.secrets import MASK


def being_instantiated() -> Any:
    """The `config` argument of the call of `instantiate` that has led here, if there is one.

    Hydra hands a target only values. A token among them could name a config, but in a resolved
    config that was then copied, merged or pickled, it would name the original and not the copy.
    """
    code, frame = inspect.unwrap(hydra.utils.instantiate).__code__, inspect.currentframe()
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return None if frame is None else frame.f_locals["config"]


def app_config(part: Any) -> DictConfig | None:
    """The whole config, unless this part has been taken out of it."""
    root = part._get_root() if OmegaConf.is_config(part) else None
    return root if isinstance(root, DictConfig) and home_of(root) else None


def home_of(config: DictConfig) -> str | None:
    """The key of our node in an app's config."""
    for key in ("composable_logs", "logging"):
        if is_our_node(OmegaConf.select(config, key, throw_on_resolution_failure=False)):
            return key
    return None


def as_composed(config: DictConfig) -> DictConfig | None:
    """The config as Hydra gave it to this job, if the app has changed or resolved it since."""
    composed = app_config(HydraConfig.get()) if HydraConfig.initialized() else None
    if composed is None or _raw_params(composed) == _raw_params(config):
        return None
    composed = copy.deepcopy(composed)
    OmegaConf.copy_cache(config, composed)
    return composed


def _raw_params(config: DictConfig) -> str:
    raw: Any = OmegaConf.to_container(config, resolve=False)
    return repr({key: raw[key] for key in raw if key not in ("hydra", "logging", "logger")})


def with_history(job: Job, earlier: Job) -> Job:
    """The job, with what only an earlier state of its config shows.

    Once resolved, `Bearer ${api_key}` no longer looks like a secret, nor `${now:%H}` like a value
    that differs at each launch.
    """
    params = _masked_like(job.params, earlier.params)
    now, then = flat_params(params), flat_params(earlier.params)
    unchanged = (now.keys() & then.keys()) - set(differing(now, then))
    volatile = {key: value for key, value in earlier.volatile.items() if key in unchanged}
    for key, value in flat_params(job.params).items():  # edits around a secret tell runs apart
        if now.get(key) == MASK and MASK not in (value, then.get(key)):
            volatile[key] = stand_in(value)
    return replace(job, params=params, volatile=volatile | job.volatile)


def _masked_like(now: Any, then: Any) -> Any:
    if MASK not in repr(then):
        return now
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: _masked_like(item, then.get(key)) for key, item in now.items()}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(_masked_like, now, then))
    if now is None or isinstance(now, bool):
        return now
    pattern = ".*".join(map(re.escape, str(then).split(MASK)))
    if re.fullmatch(pattern, str(now), re.DOTALL):
        return then
    return now if MASK in repr(now) else MASK

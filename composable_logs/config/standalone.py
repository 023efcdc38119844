"""A manager from one key, `composable_logs`, for an app that has our other keys in use."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from composable_logs.config.build import plain
from composable_logs.config.compose import compose, from_config
from composable_logs.config.job import current_job
from composable_logs.core.errors import ConfigError
from composable_logs.manager.manager import LoggerManager

_OWN_KEYS = ("_target_", "_recursive_", "job", "backends", "preset", "logger", "config_dir")


def build_standalone(job: str | None = None, params: Any = None, **keys: Any) -> LoggerManager:
    """The `_target_` of `composable_logs`."""
    # The app's command line does not take `logging.resume=...`, so nothing may advise that.
    current = replace(current_job(job, params), is_hydras=False)
    config = usual_config({key: plain(value) for key, value in keys.items()}, current.launch_dir)
    return from_config(config, current, params).__enter__()


def usual_config(node: Mapping[str, Any], launch_dir: str) -> DictConfig:
    """The `logging` and `logger` that the node stands for, composed apart from the app's groups."""
    choices = {"logger": node.get("backends"), "preset": node.get("preset")}
    overrides = [_choice(group, names) for group, names in choices.items() if names is not None]
    folder = node.get("config_dir")
    config = compose(overrides, [Path(launch_dir, folder)] if folder else [])
    children = node.get("logger") or {}
    if not isinstance(children, Mapping):
        raise ConfigError(
            f"composable_logs.logger is {children!r}. Backends are chosen with "
            "composable_logs.backends=[csv,tensorboard]"
        )
    OmegaConf.set_struct(config, False)
    config.merge_with({"logging": {k: v for k, v in node.items() if k not in _OWN_KEYS}})
    config.merge_with({"logger": children})
    for name, child in children.items():
        if isinstance(child, Mapping) and "_target_" not in config.logger[name]:
            raise ConfigError(
                f"composable_logs.logger.{name} is set, but not selected. Add it to "
                "composable_logs.backends, or give its _target_"
            )
    return config


def _choice(group: str, names: Any) -> str:
    return f"{group}=[{','.join(map(str, names if isinstance(names, list) else [names]))}]"

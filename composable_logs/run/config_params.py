"""A run's params from an OmegaConf config: masked, resolved, and with the volatile ones known."""

import copy
import os
import re
from collections.abc import Callable
from typing import Any

from omegaconf import DictConfig, OmegaConf

from composable_logs.run.params import differing, flat_params, plain_params
from composable_logs.run.resolve import INERT, resolved
from composable_logs.run.secrets import MASK, Secrets, remember

_VOLATILE = re.compile(r"\$\{\s*(now\s*:|hydra\s*[:.])")
_ENVIRONMENT = re.compile(r"\$\{\s*oc\.env\s*:\s*(\w+)")


def config_params(config: DictConfig, secrets: Secrets) -> tuple[dict[str, Any], dict[str, Any]]:
    """The masked params, and the unresolved text of those that differ at each launch.

    Secrets are masked before anything is resolved, so that none reaches another param by way of
    an interpolation.
    """

    def masked(key: str, raw: Any) -> Any:
        from_environment = _ENVIRONMENT.findall(raw) if isinstance(raw, str) else []
        secret = secrets.is_secret(key, raw) or any(map(secrets.is_secret, from_environment))
        if secret:
            remember(raw)
            remember([os.environ.get(name) for name in from_environment])
        return MASK if secret else raw

    def steady(key: str, raw: Any) -> Any:
        raw = masked(key, raw)
        return raw.replace("${", INERT) if isinstance(raw, str) and _VOLATILE.search(raw) else raw

    skip = ("logging", "logger", "hydra") if "logging" in config else ()
    params, stable = (
        plain_params(resolved(_rewritten(config, rule), skip), secrets) for rule in (masked, steady)
    )
    flat = flat_params(stable)
    return params, {key: flat[key] for key in differing(flat_params(params), flat) if key in flat}


def _rewritten(config: DictConfig, rule: Callable[[str, Any], Any]) -> DictConfig:
    def walk(raw: Any, key: str, secret: bool) -> Any:
        secret = secret or (isinstance(raw, dict | list) and bool(key) and rule(key, raw) is MASK)
        if isinstance(raw, dict):
            dot = f"{key}." if key else ""
            return {name: walk(item, f"{dot}{name}", secret) for name, item in raw.items()}
        if isinstance(raw, list):
            return [walk(item, key, secret) for item in raw]
        return MASK if secret else rule(key, raw)

    raw = walk(OmegaConf.to_container(config, resolve=False), "", False)
    # With its parent, a part of a config still finds what it refers to.
    twin = DictConfig(raw, parent=config._get_parent(), flags={"allow_objects": True})
    OmegaConf.set_cache(twin, copy.copy(OmegaConf.get_cache(config)))  # the same `${now:}`
    return twin

"""A run's params from an OmegaConf config: masked, resolved, and with the volatile ones known."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from composable_logs.run.params import differing, flat_params, plain_params
from composable_logs.run.resolve import INERT, resolved
from composable_logs.run.secrets import MASK, Secrets, remember

_VOLATILE = re.compile(r"\$\{\s*(now\s*:|hydra\s*[:.])")
_ENVIRONMENT = re.compile(r"\$\{\s*oc\.env\s*:\s*(\w+)")
#: An interpolation that fails, and so fails all that depend on it.
_WITHHELD = "${composable_logs.withheld:}"


def is_our_node(node: Any) -> bool:
    """Whether a part of a config builds a manager, as `logging` does."""
    keys = set(node) if isinstance(node, Mapping) else set()
    return {"_target_", "job"} <= keys and bool({"loggers", "backends"} & keys)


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

    def withheld(key: str, raw: Any) -> Any:
        return _WITHHELD if masked(key, raw) is MASK else raw

    raw: Any = OmegaConf.to_container(config, resolve=False)
    skip = _not_params(raw)
    shown = _rewritten(raw, masked)
    own = _without_our_nodes({key: value for key, value in shown.items() if key not in skip})
    if "${" not in repr(own):  # nothing to resolve, which saves three slow copies of the config
        return plain_params(own, secrets), {}
    # A cached resolver must give the app what it gives us, so it is first called with the app's
    # own cache. No result that was made from a mask may get into that cache.
    first = _twin(config, _rewritten(raw, withheld))
    first._metadata.resolver_cache = OmegaConf.get_cache(config)
    resolved(first, skip)
    params, stable = (
        plain_params(_without_our_nodes(resolved(_twin(config, content), skip)), secrets)
        for content in (shown, _rewritten(raw, steady))
    )
    flat = flat_params(stable)
    return params, {key: flat[key] for key in differing(flat_params(params), flat) if key in flat}


def _not_params(raw: Mapping[str, Any]) -> tuple[str, ...]:
    """An app may have a `logging` and a `logger` of its own, which are params like any other."""
    node = raw.get("logging")
    target = node.get("_target_") if isinstance(node, Mapping) else None
    if is_our_node(node) or str(target).startswith("composable_logs."):
        return "logging", "logger", "hydra"
    return ("hydra",) if raw.keys() & {"logging", "composable_logs"} else ()


def _without_our_nodes(value: Any) -> Any:
    """`manager: ${logging}` says how a run is logged, not which experiment it is."""
    if isinstance(value, dict):
        return {k: _without_our_nodes(item) for k, item in value.items() if not is_our_node(item)}
    if isinstance(value, list):
        return [_without_our_nodes(item) for item in value if not is_our_node(item)]
    return value


def _rewritten(raw: Any, rule: Callable[[str, Any], Any]) -> Any:
    """An unresolved config with what `rule` gives for each dotted key and its value.

    If it gives a text for a whole dict or list, that replaces each value inside.
    """

    def walk(raw: Any, key: str, instead: str | None) -> Any:
        if is_our_node(raw):  # resolving its `job` would lead back here
            raw = {**raw, "job": None}
        if not instead and key and isinstance(raw, dict | list | tuple):
            instead = hidden if isinstance(hidden := rule(key, raw), str) else None
        if isinstance(raw, dict):
            dot = f"{key}." if key else ""
            return {name: walk(item, f"{dot}{name}", instead) for name, item in raw.items()}
        if isinstance(raw, list | tuple):
            return [walk(item, key, instead) for item in raw]
        return instead or rule(key, raw)

    return walk(raw, "", None)


def _twin(config: DictConfig, content: Any) -> DictConfig:
    """A config with other content, which resolves as if it stood in the place of `config`."""
    twin = DictConfig(content, parent=config._get_parent(), flags={"allow_objects": True})
    OmegaConf.copy_cache(config, twin)  # the same `${now:}`
    return twin

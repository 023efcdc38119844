"""An OmegaConf config as plain containers, resolved as far as it can be."""

from collections.abc import Collection
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

#: Stands for the "${" of text that must not be resolved.
INERT = "$\0{"


def resolved(config: DictConfig | ListConfig, skip: Collection[str] = ()) -> Any:
    """Plain containers. A missing value, or an interpolation that fails, stays as its text."""
    raw: Any = OmegaConf.to_container(config, resolve=False)
    if isinstance(raw, list):
        return [_resolved_item(config, i, item) for i, item in enumerate(raw)]
    return {key: _resolved_item(config, key, raw[key]) for key in raw if key not in skip}


def _resolved_item(config: Any, key: Any, raw: Any) -> Any:
    try:
        value = config[key]
        if OmegaConf.is_config(value):
            if isinstance(raw, str):  # an interpolation, which may lead back to where it stands
                OmegaConf.to_container(value, resolve=True)
            return resolved(value)
    except (OmegaConfBaseException, RecursionError):
        return raw
    return value.replace(INERT, "${") if isinstance(value, str) else value

"""The presets and backends on Hydra's search path, and the presets that would do nothing."""

import codecs
import difflib
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra._internal.sources_registry import SourcesRegistry
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, ListConfig, OmegaConf

from composable_logs.core.errors import ConfigError, warn
from composable_logs.core.options import CHILD_SCHEMA
from composable_logs.run.settings import RUN_SCHEMA

_HEADER = "'# @package _global_'"
_SETTINGS = RUN_SCHEMA.keys() | CHILD_SCHEMA.keys()


def check_presets(config: DictConfig, hydra: Any | None) -> None:
    """Raise or warn if a preset would do nothing.

    `hydra` is Hydra's own node of the config, or None under its Compose API, which drops that.
    """
    if hydra is not None:
        chosen = OmegaConf.select(hydra, "runtime.choices.preset") or []
        names = chosen if isinstance(chosen, ListConfig | list) else [chosen]
        sources = [
            SourcesRegistry.instance().resolve(s.schema)(s.provider, f"{s.schema}://{s.path}")
            for s in hydra.runtime.config_sources
        ]
        check_preset_files([*names, *presets_in(hydra.overrides.task)], sources)
    stray = OmegaConf.select(config, "preset", throw_on_resolution_failure=False)
    if isinstance(stray, DictConfig) and {"logging", "logger"} & set(stray):
        raise ConfigError(f"the preset does nothing: the first line of its file must be {_HEADER}")
    if (
        isinstance(stray, str)
        and files("composable_logs.conf").joinpath(f"preset/{stray}.yaml").is_file()
    ):
        warn(
            f"'preset: {stray}' in the config is only a param. To select the preset, put "
            f"'- override preset: {stray}' at the end of the defaults list"
        )
    # Hydra does not say which presets a defaults list has stacked, so look for what they left.
    for key in difflib.get_close_matches("logging", list(map(str, config)), cutoff=0.9):
        node = OmegaConf.select(config, key, throw_on_resolution_failure=False)
        if key != "logging" and isinstance(node, DictConfig) and node and set(node) <= _SETTINGS:
            raise ConfigError(f"{key} holds logging settings. Did you mean 'logging'?")


def presets_in(overrides: Iterable[str]) -> list[str]:
    values = (
        text.partition("=")[2] for text in overrides if text.lstrip("+").startswith("preset=")
    )
    return [name.strip(" '\"") for value in values for name in value.strip("[]").split(",")]


def check_preset_files(names: Iterable[str], sources: Sequence[ConfigSource]) -> None:
    for name in dict.fromkeys(names):
        path = f"preset/{name}"
        if (source := source_of(path, sources)) is not None and (fault := _fault(source, path)):
            raise ConfigError(f"the preset {name!r} in {source.path} would do nothing: {fault}")


def source_of(path: str, sources: Sequence[ConfigSource]) -> ConfigSource | None:
    """The one from which Hydra would load a config."""
    return next((one for one in sources if one.available() and one.is_config(path)), None)


def _fault(source: ConfigSource, path: str) -> str | None:
    try:
        loaded = source.load_config(path)
    except UnicodeError:
        return "its file is not UTF-8. Save it as UTF-8 without BOM"
    if (
        loaded.header.get("package") in (None, "_group_", "preset")
        and source.scheme() != "structured"
    ):
        text = config_bytes(source, path)
        if text.startswith(codecs.BOM_UTF8) and b"@package" in text:
            return (
                "its file starts with a byte order mark (BOM), which hides its @package line from "
                "Hydra. Save it as UTF-8 without BOM"
            )
        return f"the first line of its file must be {_HEADER}"
    keys = [str(key) for key in loaded.config]
    if not keys:
        return "it sets no key"
    for key in keys if loaded.header.get("package") == "_global_" else ():
        if key in _SETTINGS and not {"logging", "logger"} & {*keys}:
            return f"{key} belongs under 'logging:'"
        near = difflib.get_close_matches(key, ("logging", "logger"), n=1, cutoff=0.85)
        if near and key != near[0]:
            return f"it sets {key!r}. Did you mean {near[0]!r}?"
    return None


def config_bytes(source: ConfigSource, path: str) -> bytes:
    """The file behind a config; empty if it has none."""
    name = path if path.endswith(".yaml") else f"{path}.yaml"
    if source.scheme() == "pkg":
        return files(source.path).joinpath(name).read_bytes()
    return Path(source.path, name).read_bytes() if source.scheme() == "file" else b""

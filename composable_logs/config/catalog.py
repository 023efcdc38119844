"""What is on offer on the search path, and what a config would do, for the command line."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from composable_logs.children.child import Child
from composable_logs.config.build import plain
from composable_logs.config.compose import compose, config_loader, from_config
from composable_logs.config.live import home_of
from composable_logs.config.presets import check_preset_files, config_bytes, source_of
from composable_logs.config.standalone import usual_config
from composable_logs.core.errors import ConfigError, suggest
from composable_logs.core.options import CHILD_SCHEMA, INTERVALS, PathText
from composable_logs.manager.manager import LoggerManager
from composable_logs.run.params import plain_params


@dataclass
class Offer:
    """A preset or a backend that can be selected."""

    name: str
    #: The file's first comment, or else why it cannot be used.
    description: str
    #: The directory or package that it comes from; empty for one of ours.
    origin: str


def offers(group: str, dirs: Sequence[PathText] = ()) -> list[Offer]:
    """The options of `preset` or `logger`. Of two with one name, the one that Hydra would take."""
    loader, found = config_loader(dirs), []
    for name in loader.get_group_options(group):
        path = f"{group}/{name}"
        if (source := source_of(path, loader.get_sources())) is None:
            continue  # a file that Hydra lists and cannot load, such as a README
        lines = config_bytes(source, path).decode("utf-8-sig", "replace").splitlines()
        comments = (line.strip("# \t") for line in lines if line.startswith("#"))
        description = next((text for text in comments if text and "@package" not in text), "")
        try:
            check_preset_files([name] if group == "preset" else [], [source])
        except (
            ConfigError,
            HydraException,
            OmegaConfBaseException,
            YAMLError,
            ValueError,
        ) as error:
            description = f"FAULTY: {' '.join(str(error).split())}"
        origin = "" if source.path == "composable_logs.conf" else source.path
        found.append(Offer(name, description, origin))
    return found


@dataclass
class Plan:
    """What a config would build."""

    #: Unopened. Asking it for its `run_dir` would claim one.
    manager: LoggerManager
    children: list[Child]
    #: For each selected backend, the keys that only it has, masked.
    own_settings: dict[str, dict[str, Any]]


def plan(overrides: Sequence[str], dirs: Sequence[PathText], name: str) -> Plan:
    """Compose and check a config, and write nothing."""
    config = compose(overrides, dirs, name)
    if home_of(config) == "composable_logs":
        config = usual_config(plain(config.composable_logs), os.getcwd())
    manager = from_config(config, overrides, dry=True)
    nodes: Any = OmegaConf.to_container(config.logging.loggers or OmegaConf.create(), resolve=True)
    secrets = manager._settings.secrets
    own = {
        child: plain_params({k: v for k, v in node.items() if _is_own(k, v)}, secrets)
        for child, node in _backends(nodes)
    }
    return Plan(manager, manager._children(), own)


def _backends(nodes: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name, node in nodes.items():
        if isinstance(node, dict) and "_target_" in node:
            yield prefix + name, node
        elif isinstance(node, dict):
            yield from _backends(node, f"{prefix}{name}/")


def _is_own(key: str, value: Any) -> bool:
    return key not in CHILD_SCHEMA and not key.startswith("_") and value not in (None, [], {})


def child_for_replay(backend: str, overrides: Sequence[str], dirs: Sequence[PathText]) -> Child:
    """One backend that takes every record, unless the overrides thin them."""
    known = config_loader(dirs).get_group_options("logger")
    if backend not in known:
        raise ConfigError(f"{backend!r} is not a backend. {suggest(backend, known)}")
    everything = [*(f"logging.{key}=0" for key in INTERVALS), "logging.exclude_arrays=false"]
    overrides = [f"logger=[{backend}]", *everything, *overrides]
    children = from_config(compose(overrides, dirs), overrides)._children()
    if len(children) != 1:
        names = ", ".join(child.name for child in children) or "none"
        raise ConfigError(f"replay writes into one backend, and the overrides select: {names}")
    return children[0]

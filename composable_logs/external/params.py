"""The params of another tool's run: from Hydra's folder, the tool's own files and the path."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from composable_logs.core.confinement import is_within, outside
from composable_logs.core.errors import LoggingError, warn
from composable_logs.external.events import logged_hparams
from composable_logs.external.monitors import is_monitor, monitor_facts
from composable_logs.external.patterns import Patterns
from composable_logs.external.run import ExternalRun
from composable_logs.run import choices
from composable_logs.run.params import plain_params
from composable_logs.run.secrets import Secrets

#: How far above a run its `.hydra` may be.
_HYDRA_LEVELS = 4
_RESOLVER = re.compile(r"\$\{(?=\s*[\w.]+\s*:)")


@dataclass
class Described:
    """What is known of a run besides its records."""

    #: Nested and masked.
    params: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)
    #: The keys that somebody set for this run, in overrides, in its path or in its cells.
    typed: frozenset[str] = frozenset()
    #: Hydra's name for the app, and whether that app logs with this library too.
    app: str | None = None
    has_our_config: bool = False
    #: The directory above the part of the path that the pattern has matched.
    above_pattern: Path | None = None
    #: The directory that these params are those of: Hydra's job, or what the pattern has matched.
    job: Path | None = None


def describe(run: ExternalRun, patterns: Patterns) -> Described:
    """A run's params, from Hydra's folder or else the tool's files. Its path fills the gaps."""
    above = [run.path] * run.path.is_dir() + list(islice(run.path.parents, _HYDRA_LEVELS))
    configs = (place / ".hydra/config.yaml" for place in above)
    if (config := next(filter(Path.is_file, configs), None)) and not is_within(config):
        warn(f"{outside(config.parent)}, so its params are not shown")
        config = None
    if config:
        found = _from_hydra(config)
        found.job = config.parents[1]
    else:
        found = Described(own_params(run.path))
    given = dict(run.cells)
    if matched := patterns.match(run.path):
        given, found.above_pattern = matched.params | given, matched.above
        found.job = max(found.job or matched.place, matched.place, key=lambda job: len(job.parts))
    for key, value in plain_params(given).items():
        if key in run.cells or not (key in found.params or key in found.choices):
            found.params[key] = value
        if isinstance(value, str) and key not in run.cells and "seed" not in key:
            found.choices.setdefault(key, value)  # a folder's name stands for a whole setting
    found.typed |= given.keys()
    return found


def own_params(path: Path) -> dict[str, Any]:
    """The params in the tool's own files."""
    return plain_params(next(filter(None, _in_files(path)), {}) if path.is_dir() else {})


def _from_hydra(config_file: Path) -> Described:
    """Interpolations are resolved, but no resolver is called: it would answer for this process."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    from composable_logs.run.config_params import config_params, is_our_node
    from composable_logs.run.resolve import INERT

    def inert(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: inert(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(inert, value)]
        return _RESOLVER.sub(INERT, value) if isinstance(value, str) else value

    raw, about = _read_mapping(config_file), config_file.with_name("hydra.yaml")
    # With nothing masked yet, this only refuses what is too large or too deep.
    raw = plain_params(raw, Secrets(public_keys=["*"]))
    try:
        params, _ = config_params(OmegaConf.create(inert(raw)), Secrets())
        hydra = _read_mapping(about)["hydra"] if about.is_file() else {}
        overrides = hydra.get("overrides", {}).get("task", [])
        chosen = choices.of_the_app(hydra.get("runtime", {}).get("choices", {}), params)
        chosen = chosen or choices.in_overrides(overrides, params)
        app, is_ours = hydra.get("job", {}).get("name"), any(map(is_our_node, raw.values()))
        return Described(params, chosen, choices.keys_in(overrides), app, is_ours)
    except (OmegaConfBaseException, AttributeError, KeyError, TypeError) as error:
        raise LoggingError(f"{config_file.parent} is damaged: {error!r}") from error


def _in_files(directory: Path) -> Iterator[Mapping[str, Any]]:
    """Lightning's, d3rlpy's, TensorBoard's and a monitor's, in turn."""
    if (path := directory / "hparams.yaml").is_file():
        yield _read_mapping(path)
    if (path := directory / "params.json").is_file():
        try:
            yield dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError, RecursionError) as error:
            raise LoggingError(f"{path} is damaged: {error}") from error
    yield logged_hparams(directory)
    for path in (path for path in sorted(directory.glob("*.csv")) if is_monitor(path.name)):
        yield {key: fact for key, fact in monitor_facts(path).items() if key == "env_id"}


class _Loader(yaml.SafeLoader):
    """A YAML loader that reads Lightning's Python objects as plain data, and so runs no code."""


def _as_data(loader: _Loader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return node.value or tag.rpartition(":")[2]


_Loader.add_multi_constructor("", _as_data)


def _read_mapping(path: Path) -> dict[Any, Any]:
    try:
        found = yaml.load(path.read_bytes(), _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise LoggingError(f"{path} is no valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(found, dict | None):
        raise LoggingError(f"{path} must hold keys and their values, not {found!r:.60}")
    return found or {}

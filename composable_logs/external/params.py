"""The params of another tool's run: from Hydra's folder, the tool's own files and the path."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from composable_logs.core.errors import ConfigError, LoggingError
from composable_logs.external.events import logged_hparams
from composable_logs.external.monitors import is_monitor, monitor_facts
from composable_logs.external.run import ExternalRun
from composable_logs.run import choices
from composable_logs.run.params import plain_params
from composable_logs.run.secrets import Secrets

#: How far above a run its `.hydra` may be, and how many folders a tool may add below a pattern.
_HYDRA_LEVELS, _TOOL_LEVELS = 4, 2
_FIELD = re.compile(r"\{([^{}]*)\}|\*")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_SUFFIX = re.compile(r"(\.monitor)?\.[ct]sv$", re.IGNORECASE)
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


class Match(NamedTuple):
    """What a pattern has found in a path."""

    params: dict[str, Any]
    #: The path up to the end of the match, and up to its start.
    place: Path
    above: Path


class Pattern:
    """Such as `{algo}/{env}/seed_{seed}`, for the end of a run's path. A `*` is any text."""

    def __init__(self, text: str) -> None:
        self.text = text
        parts = _FIELD.split(_SUFFIX.sub("", text.strip("/")))
        self._literals, self._fields = parts[::2], parts[1::2]
        self._keys = [key.strip() for key in self._fields if key is not None]
        is_sound = all(self._keys) and len(set(self._keys)) == len(self._keys) > 0
        if not is_sound or re.search("[{}]", "".join(self._literals)):
            raise ConfigError(
                f"the pattern {text!r} must name each param once, in braces: '{{algo}}/{{seed}}'"
            )
        self._depth = "".join(self._literals).count("/") + 1

    def match(self, path: Path) -> Match | None:
        """A match in which the seed is a number goes first."""
        places = [bare(path), *islice(path.parents, _TOOL_LEVELS)]
        for seed, place in product((r"\d+", "[^/]+?"), places):
            end = "/".join(place.parts[-self._depth :])
            if len(place.parts) > self._depth and (found := re.fullmatch(self._regex(seed), end)):
                params = dict(zip(self._keys, map(typed, found.groups()), strict=True))
                return Match(params, place, place.parents[self._depth - 1])
        return None

    def _regex(self, seed: str) -> str:
        fields = [
            "[^/]*?" if key is None else f"({seed if key == 'seed' else '[^/]+?'})"
            for key in self._fields
        ]
        pairs = zip(map(re.escape, self._literals), [*fields, ""], strict=True)
        return "".join(literal + one for literal, one in pairs)


def bare(path: Path) -> Path:
    """A file's path without `.csv`."""
    return path if path.is_dir() else path.with_name(_SUFFIX.sub("", path.name) or path.name)


def typed(text: str) -> Any:
    """A number, if the text is one."""
    if not _NUMBER.fullmatch(text) or len(text) > 30:
        return text or None
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def describe(run: ExternalRun, pattern: Pattern | None) -> Described:
    """The path gives only the params that Hydra's folder, or else the tool's files, do not."""
    is_dir = run.path.is_dir()
    above = [run.path] * is_dir + list(islice(run.path.parents, _HYDRA_LEVELS))
    configs = (place / ".hydra/config.yaml" for place in above)
    if config := next(filter(Path.is_file, configs), None):
        found = _from_hydra(config)
        found.job = config.parents[1]
    else:
        found = Described(plain_params(next(filter(None, _in_files(run)), {}) if is_dir else {}))
    given = dict(run.cells)
    if pattern and (matched := pattern.match(run.path)):
        given, found.above_pattern = matched.params | given, matched.above
        found.job = max(found.job or matched.place, matched.place, key=lambda job: len(job.parts))
    for key, value in plain_params(given).items():
        if key in run.cells or not (key in found.params or key in found.choices):
            found.params[key] = value
        if isinstance(value, str) and key not in run.cells and "seed" not in key:
            found.choices.setdefault(key, value)  # a folder's name stands for a whole setting
    found.typed |= given.keys()
    return found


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

    raw, about = read_mapping(config_file), config_file.with_name("hydra.yaml")
    # With nothing masked yet, this only refuses what is too large or too deep.
    raw = plain_params(raw, Secrets(public_keys=["*"]))
    try:
        params, _ = config_params(OmegaConf.create(inert(raw)), Secrets())
        hydra = read_mapping(about)["hydra"] if about.is_file() else {}
        overrides = hydra.get("overrides", {}).get("task", [])
        chosen = choices.of_the_app(hydra.get("runtime", {}).get("choices", {}), params)
        chosen = chosen or choices.in_overrides(overrides, params)
        app, is_ours = hydra.get("job", {}).get("name"), any(map(is_our_node, raw.values()))
        return Described(params, chosen, choices.keys_in(overrides), app, is_ours)
    except (OmegaConfBaseException, AttributeError, KeyError, TypeError) as error:
        raise LoggingError(f"{config_file.parent} is damaged: {error!r}") from error


def _in_files(run: ExternalRun) -> Iterator[Mapping[str, Any]]:
    """Lightning's, d3rlpy's, TensorBoard's and a monitor's, in turn."""
    if (path := run.path / "hparams.yaml").is_file():
        yield read_mapping(path)
    if (path := run.path / "params.json").is_file():
        try:
            yield dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError, RecursionError) as error:
            raise LoggingError(f"{path} is damaged: {error}") from error
    yield logged_hparams(run.path)
    for path in (path for path in sorted(run.path.glob("*.csv")) if is_monitor(path.name)):
        yield {key: fact for key, fact in monitor_facts(path).items() if key == "env_id"}


class _Loader(yaml.SafeLoader):
    """Reads Lightning's Python objects as plain data, and so runs no code."""


def _as_data(loader: _Loader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return node.value or tag.rpartition(":")[2]


_Loader.add_multi_constructor("", _as_data)


def read_mapping(path: Path) -> dict[Any, Any]:
    try:
        found = yaml.load(path.read_bytes(), _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise LoggingError(f"{path} is no valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(found, dict | None):
        raise LoggingError(f"{path} must hold keys and their values, not {found!r:.60}")
    return found or {}

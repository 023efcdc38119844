"""From the `logging` node of a config to a manager."""

import difflib
import inspect
import typing
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra.utils
from hydra.errors import InstantiationException
from omegaconf import OmegaConf

from composable_logs.config.job import current_job
from composable_logs.core.base import BaseLogger, LazyLogger
from composable_logs.core.errors import ConfigError, suggest
from composable_logs.core.options import CHILD_SCHEMA
from composable_logs.core.schema import checked
from composable_logs.loggers.foreign import as_backend
from composable_logs.manager.manager import SCHEMA, LoggerManager
from composable_logs.run.job import Job
from composable_logs.run.secrets import Secrets
from composable_logs.run.settings import RUN_SCHEMA

_HYDRA_KEYS = ("_target_", "_args_", "_convert_", "_recursive_", "_partial_")


def build_manager(
    loggers: Any = None, job: str | None = None, params: Any = None, **options: Any
) -> LoggerManager:
    """The `_target_` of `logging`. It opens the run, so that whatever is wrong shows at once."""
    return assemble(loggers, current_job(job, params), params, options).__enter__()


def assemble(
    loggers: Any, job: Job, params: Any, options: Mapping[str, Any], *, dry: bool = False
) -> LoggerManager:
    """A manager that has written nothing yet.

    Every key is checked before any child is built. With `dry`, children of other makers, which
    may write as they are built, are checked and then stood in for.
    """
    if "training_interval" in options:
        raise ConfigError("logging.training_interval is not a key. Type logging.train_interval")
    options = checked("logging.", {key: plain(value) for key, value in options.items()}, SCHEMA)
    nodes = _checked_children(plain(loggers) or {}, "logger.", job)
    if (source := str(options.get("restore_from"))) not in nodes and source.lower() in nodes:
        options["restore_from"] = source.lower()
    children = {name: _build(node, f"logger.{name}", job, dry) for name, node in nodes.items()}
    return LoggerManager(children, params=params, _job=job, **options)


def plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _checked_children(nodes: Any, prefix: str, job: Job) -> dict[str, dict[str, Any]]:
    if not isinstance(nodes, Mapping):
        raise ConfigError(
            f"{prefix[:-1]} is {nodes!r}. Backends are chosen with logger=[csv,tensorboard] on the "
            "command line, or '- override /logger: [csv, tensorboard]' in a defaults list"
        )
    selected = {str(k): v for k, v in nodes.items() if isinstance(v, Mapping) and "_target_" in v}
    found = {}
    for name, node in ((str(name), node) for name, node in nodes.items() if node is not None):
        if name in selected:
            found[name] = _checked_child(dict(node), prefix + name, job)
        elif _is_group(name, node):
            members = _checked_children(node, f"{prefix}{name}.", job)
            found[name] = {"_target_": LoggerManager, "loggers": members}
        else:
            _check_deselected(f"{prefix}{name}", node, {*selected, *_built_in_backends()}, job)
    return found


def _is_group(name: str, node: Any) -> bool:
    """Whether it holds backends, as `logger.more` does after `logger@logger.more: csv`."""
    if not isinstance(node, Mapping) or name in _built_in_backends():
        return False
    inner = ((str(key), item) for key, item in node.items() if isinstance(item, Mapping))
    return any("_target_" in item or _is_group(key, item) for key, item in inner)


def _check_deselected(key: str, node: Any, known: set[str], job: Job) -> None:
    """Raise if a node with no `_target_` is a mistake. A preset may tune an unused backend."""
    name = key.rpartition(".")[2]
    if not isinstance(node, Mapping):
        raise ConfigError(
            f"{key} is not a backend. A key of one backend is logger.<name>.{name}, and a key of "
            f"all is logging.{name}"
        )
    if name not in known and difflib.get_close_matches(name, known):
        raise ConfigError(f"{key} is not a backend. {suggest(name, known, 'logger.')}")
    if any(override.lstrip("+").startswith((f"{key}.", f"{key}=")) for override in job.overrides):
        raise ConfigError(
            f"{key} is set, but not selected. Add it to logger=[...], or its _target_"
        )


def _built_in_backends() -> list[str]:
    entries = files("composable_logs.conf.logger").iterdir()
    return [entry.name[:-5] for entry in entries if entry.name.endswith(".yaml")]


def _checked_child(node: dict[str, Any], key: str, job: Job) -> dict[str, Any]:
    target = _locate(node["_target_"], key)
    named, takes_any = _parameters(target)
    given = {k: v for k, v in node.items() if k not in _HYDRA_KEYS}
    if target is LoggerManager:
        given["loggers"] = _checked_children(given.get("loggers") or {}, f"{key}.loggers.", job)
    hints = {**(dict.fromkeys(given, Any) if takes_any else {}), **named, **CHILD_SCHEMA}
    for name in given.keys() & {"save_interval", *RUN_SCHEMA} - named.keys():
        if not takes_any:
            raise ConfigError(f"{key}.{name} is a setting of the whole run. Type logging.{name}")
    if "training_interval" in given.keys() - named.keys() and not takes_any:
        raise ConfigError(f"{key}.training_interval is not a key. Type {key}.train_interval")
    given = {k: v for k, v in given.items() if v is not None or k not in CHILD_SCHEMA}
    return {k: node[k] for k in _HYDRA_KEYS if k in node} | checked(f"{key}.", given, hints)


def _locate(target: Any, key: str) -> Any:
    try:
        return hydra.utils.get_object(target) if isinstance(target, str) else target
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise ConfigError(
            f"{key}._target_ is {target!r}, which cannot be loaded: {cause}"
        ) from error


def _parameters(target: Any) -> tuple[dict[str, Any], bool]:
    """The named keywords of a target, typed if it is ours, and whether it takes others too."""
    if not (isinstance(target, type) and issubclass(target, BaseLogger)):
        found = inspect.signature(target).parameters.values()
        return {p.name: Any for p in found}, any(p.kind is p.VAR_KEYWORD for p in found)
    named: dict[str, Any] = {}
    for cls in (cls for cls in target.__mro__ if "__init__" in vars(cls)):
        init = vars(cls)["__init__"]
        ours = cls.__module__.startswith("composable_logs.")
        hints = typing.get_type_hints(init) if ours and cls is not LoggerManager else {}
        parameters = list(inspect.signature(init).parameters.values())[1:]
        keywords = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        named = {p.name: hints.get(p.name, Any) for p in keywords} | named
        if ours or not any(p.kind is p.VAR_KEYWORD for p in parameters):
            return named, cls is BaseLogger and cls is not target and "__init__" in vars(target)
    return named, False


def _build(node: dict[str, Any], key: str, job: Job, dry: bool) -> Any:
    target = _locate(node["_target_"], key)
    named = _parameters(target)[0]
    options = {k: v for k, v in node.items() if k in CHILD_SCHEMA}
    if target is LoggerManager:
        inner = {n: _build(v, f"{key}.loggers.{n}", job, dry) for n, v in node["loggers"].items()}
        return LoggerManager(inner, _job=job, **options)
    ours = getattr(target, "__module__", "").startswith("composable_logs.loggers")
    if dry and not ours:
        return LazyLogger(**options)
    arguments = {k: v for k, v in node.items() if k in named or k not in options}
    if ours and arguments.get("log_dir"):
        arguments["log_dir"] = str(Path(job.launch_dir, arguments["log_dir"]))
    try:
        if ours and arguments.keys() & _HYDRA_KEYS == {"_target_"}:
            # Its keys are checked and plain. Hydra 1.4 would ask the app to whitelist it.
            child = target(**{k: v for k, v in arguments.items() if k != "_target_"})
        else:
            child = hydra.utils.instantiate({"_convert_": "all", **arguments})
    except Exception as error:  # only Hydra 1.3 wraps what a target raises
        is_wrapped = isinstance(error, InstantiationException) and error.__cause__
        cause = Secrets().mask_text(str(error.__cause__ if is_wrapped else error))
        raise ConfigError(f"{key} cannot be built: {cause}") from None
    if rest := {k: v for k, v in options.items() if k not in arguments}:
        child = child if isinstance(child, BaseLogger) else as_backend(child) or child
        vars(child).update(rest)
    return child

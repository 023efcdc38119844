"""The same configs and overrides, without a Hydra app."""

import os
import re
from collections.abc import Sequence
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from composable_logs.config.build import assemble
from composable_logs.config.job import describe_job
from composable_logs.config.live import home_of
from composable_logs.config.presets import check_preset_files, check_presets, presets_in
from composable_logs.core.errors import ConfigError, suggest
from composable_logs.core.options import CHILD_SCHEMA, PathText
from composable_logs.manager.manager import SCHEMA, LoggerManager
from composable_logs.run.job import Job


def compose_logger(
    *overrides: str, params: Any = None, config_dir: PathText | None = None
) -> LoggerManager:
    """Open a run without a Hydra app, and return its `LoggerManager`. Use it in a `with` block.

    Each of the `overrides` is a string as on Hydra's command line, such as `"logger=[csv,jsonl]"`
    or `"logging.resume=true"`. `params` are the experiment's settings, as a mapping, a dataclass,
    an argparse `Namespace` or an OmegaConf config: they are stored with the run, and a resume
    finds the run by them. `config_dir` is a folder with your own `logger/` and `preset/` files.

    A wrong key or value raises `ConfigError`.
    """
    if not all(isinstance(override, str) for override in overrides):
        raise TypeError("each override is a string of its own: compose_logger('a=1', 'b=2')")
    dirs = [] if config_dir is None else [config_dir]
    return from_config(compose(overrides, dirs), overrides, params).__enter__()


def config_loader(dirs: Sequence[PathText] = ()) -> ConfigLoaderImpl:
    """A loader of our own. Hydra's public way would disturb the global one of a running app."""
    search_path = create_config_search_path(None)
    for directory in reversed(dirs):
        if not os.path.isdir(directory):
            raise ConfigError(f"the config directory {directory} does not exist")
        search_path.prepend("command-line", f"file://{os.path.abspath(directory)}")
    setup_globals()
    return ConfigLoaderImpl(search_path)


def compose(
    overrides: Sequence[str], dirs: Sequence[PathText] = (), name: str = "composable_logs"
) -> DictConfig:
    loader = config_loader(dirs)
    try:
        # First, since Hydra's own complaints about a faulty preset do not name the cause.
        check_preset_files(presets_in(overrides), loader.get_sources())
        config = loader.load_configuration(name, list(overrides), RunMode.RUN, from_shell=False)
        if home_of(config) != "composable_logs":  # else its presets are the app's own
            check_presets(config, config.hydra)
    except (HydraException, OmegaConfBaseException, YAMLError, UnicodeError) as error:
        raise ConfigError(_explained(error, loader)) from None
    with open_dict(config):
        del config["hydra"]
    return config


def _explained(error: Exception, loader: ConfigLoaderImpl) -> str:
    """Hydra's message, with the right spelling in place of its advice to add the wrong one."""
    message = str(error).partition("Config search path")[0].strip()
    if found := re.search(r"Could not (?:load|find) '(logger|preset)/([^']*)'", message):
        options = loader.get_group_options(found[1])
        return f"there is no {found[1]} {found[2]!r}. {suggest(found[2].lower(), options)}"
    if found := re.search(r"Could not override '(logging\.|logger\.\w+\.)(\w+)'", message):
        keys = {*(SCHEMA if found[1] == "logging." else CHILD_SCHEMA)} - {"training_interval"}
        if found[2] not in keys:
            return f"{found[1]}{found[2]} is not a setting. {suggest(found[2], keys, found[1])}"
    return message


def from_config(
    config: DictConfig, job: Job | Sequence[str], params: Any = None, *, dry: bool = False
) -> LoggerManager:
    """A manager that has written nothing yet. `job` may be just the overrides of `config`."""
    if "logging" not in config:
        raise ConfigError("the config has no logging key. Add composable_logs to its defaults list")
    try:
        skipped = ("_target_", "_recursive_", "loggers", "job")
        options = {key: config.logging[key] for key in config.logging if key not in skipped}
        job = job if isinstance(job, Job) else describe_job(config, tuple(job))
        return assemble(config.logging.loggers, job, params, options, dry=dry)
    except OmegaConfBaseException as error:
        raise ConfigError(str(error)) from None

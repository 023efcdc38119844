"""tianshou's high-level API. Its plain trainers take a manager as it is, as `logger=`."""

import atexit
import os
import sys
from pathlib import Path
from typing import Any, Self

from omegaconf import DictConfig, OmegaConf
from tianshou.highlevel.logger import LoggerFactory

from composable_logs.config.build import build_manager
from composable_logs.config.compose import compose
from composable_logs.config.job import job_of_node
from composable_logs.core.errors import ConfigError
from composable_logs.core.options import PathText, local_path
from composable_logs.manager.manager import LoggerManager

__all__ = ["TianshouLoggerFactory"]

#: The link from tianshou's directory of an experiment to its run.
_LINK = "run"


class TianshouLoggerFactory(LoggerFactory):
    """A factory for tianshou's `ExperimentBuilder.with_logger_factory`, whose loggers are managers.

    `overrides` and `config_dir` are as in `compose_logger`.
    Each experiment gets a new run, as this API cannot resume. tianshou closes it after training.
    """

    def __init__(self, *overrides: str, config_dir: PathText | None = None) -> None:
        config = compose(overrides, [] if config_dir is None else [config_dir])
        self._options = _options(config.logging)

    @classmethod
    def from_config(cls, logging: DictConfig) -> Self:
        """Return a factory with the settings in a Hydra app's `cfg.logging`."""
        factory = cls.__new__(cls)
        factory._options = _options(logging)
        return factory

    # tianshou names its own BaseLogger here, and takes any object with the same calls.
    def create_logger(  # type: ignore[override]
        self,
        log_dir: str,
        experiment_name: str,
        run_id: str | None,
        config_dict: dict[str, Any] | None = None,
    ) -> LoggerManager:
        options: dict[str, Any] = {**self._options, "resume": False, "resume_epoch": None}
        for key in ("append_to", "fork_from"):
            if options.get(key):
                raise ConfigError(f"logging.{key} needs a trainer that can resume; this API cannot")
        options["experiment_name"] = options.get("experiment_name") or experiment_name
        local_path("log_dir", log_dir)
        manager = build_manager(params=_params(config_dict or {}), **options)
        if (config_dict or {}).get("experiment_config", {}).get("train"):
            atexit.register(_close_if_unfinished, manager)
        if manager.loggers:
            link = Path(log_dir, _LINK)
            link.parent.mkdir(parents=True, exist_ok=True)
            if link.is_symlink():
                link.unlink()
            link.symlink_to(os.path.relpath(manager.run_dir.resolve(), link.parent.resolve()))
        return manager

    def get_logger_class(self) -> type[LoggerManager]:  # type: ignore[override]
        return _Reader

    def _tostring_exclude_private(self) -> bool:
        """tianshou prints its factories to a log file, and a backend's keys may hold a secret."""
        return True


class _Reader(LoggerManager):
    """The class by which tianshou reads an experiment back. It follows the link to the run."""

    @staticmethod
    def restore_logged_data(log_path: PathText) -> dict[str, Any]:
        link = Path(log_path, _LINK)
        return LoggerManager.restore_logged_data(link if link.is_symlink() else log_path)


def _close_if_unfinished(manager: LoggerManager) -> None:
    """tianshou closes a run whose training ends, and its launchers swallow the others' errors."""
    stopped = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    manager.close("interrupted" if stopped else "failed")


def _options(logging: DictConfig) -> dict[str, Any]:
    """Resolved here: the process that unpickles the factory may know nothing of the Hydra job."""
    options: Any = OmegaConf.to_container(logging, resolve=True)
    options["job"] = job_of_node(logging)
    return {key: value for key, value in options.items() if key not in ("_target_", "_recursive_")}


def _params(config: dict[str, Any]) -> dict[str, Any]:
    """tianshou's config without its printout of the experiment, and with `seed` at the top."""
    params = {key: value for key, value in config.items() if key != "experiment"}
    if "seed" in params.get("experiment_config", ()):
        params["experiment_config"] = dict(params["experiment_config"])
        params["seed"] = params["experiment_config"].pop("seed")
    return params

"""Puts our configs on Hydra's search path. Every Hydra app loads this, so it imports little."""

import warnings
from typing import Any

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf, __version__


class ComposableLogsSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append(provider="composable_logs", path="pkg://composable_logs.conf")
        _quiet_about_our_targets()  # again, as Hydra drops the filters that a plugin's import sets


def _quiet_about_our_targets() -> None:
    """Hydra 1.4 warns about each `_target_` in an app that has no execution whitelist.

    These three come from our files, not the app's. A whitelist, if there is one, still applies.
    """
    warnings.filterwarnings(
        "ignore",
        r"hydra\.utils\.instantiate\(\) resolved _target_='composable_logs\.config\."
        r"(build\.build_manager|standalone\.build_standalone|callback\.CloseRuns)' with no",
    )


def _job(*, _root_: DictConfig) -> str:
    from composable_logs.config.job import job_as_text

    return job_as_text(_root_)


# OmegaConf 2.4 has renamed `register_new_resolver`. In 2.3, the new name is another function.
_is_renamed = not __version__.startswith("2.3.")
_register: Any = OmegaConf.register_resolver if _is_renamed else OmegaConf.register_new_resolver
_register("composable_logs.job", _job, replace=True)
_quiet_about_our_targets()

"""Puts our configs on Hydra's search path. Every Hydra app loads this, so it imports little."""

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf


class ComposableLogsSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append(provider="composable_logs", path="pkg://composable_logs.conf")


def _job(*, _root_: DictConfig) -> str:
    from composable_logs.config.job import job_as_text

    return job_as_text(_root_)


OmegaConf.register_new_resolver("composable_logs.job", _job, replace=True)

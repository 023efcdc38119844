"""Offers the package's presets to every Hydra app in the environment."""

from hydra.plugins.search_path_plugin import SearchPathPlugin


class LabSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path):
        search_path.append(provider="lab_logging", path="pkg://lab_logging.conf")

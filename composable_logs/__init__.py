"""Experiment logging composed from YAML, with exact resume."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from composable_logs.analysis.run import load_run
    from composable_logs.analysis.sweep import load_sweep
    from composable_logs.config.compose import compose_logger
    from composable_logs.core.base import (
        VALID_LOG_VALS,
        VALID_LOG_VALS_TYPE,
        BaseLogger,
        DataScope,
        LazyLogger,
    )
    from composable_logs.core.clips import Audio, Video
    from composable_logs.core.errors import ConfigError, LoggingError, LoggingWarning
    from composable_logs.core.media import Histogram, Image, Text
    from composable_logs.core.record import Record
    from composable_logs.core.table import Table
    from composable_logs.loggers.backend import Backend
    from composable_logs.loggers.console import ConsoleLogger
    from composable_logs.loggers.csv import CsvLogger
    from composable_logs.loggers.file import FileLogger
    from composable_logs.loggers.jsonl import JsonlLogger
    from composable_logs.loggers.mlflow import MlflowLogger
    from composable_logs.loggers.pandas import PandasLogger
    from composable_logs.loggers.store import Store
    from composable_logs.loggers.tensorboard import TensorboardLogger
    from composable_logs.loggers.wandb import WandbLogger
    from composable_logs.manager.manager import LoggerManager

__all__ = [
    "VALID_LOG_VALS",
    "VALID_LOG_VALS_TYPE",
    "Audio",
    "Backend",
    "BaseLogger",
    "ConfigError",
    "ConsoleLogger",
    "CsvLogger",
    "DataScope",
    "FileLogger",
    "Histogram",
    "Image",
    "JsonlLogger",
    "LazyLogger",
    "LoggerManager",
    "LoggingError",
    "LoggingWarning",
    "MlflowLogger",
    "PandasLogger",
    "Record",
    "Store",
    "Table",
    "TensorboardLogger",
    "Text",
    "Video",
    "WandbLogger",
    "compose_logger",
    "load_run",
    "load_sweep",
]

# Every Hydra app in the environment imports this package to find its configs, so each name is
# loaded on first use.
_HOMES = {
    "analysis.run": ("load_run",),
    "analysis.sweep": ("load_sweep",),
    "config.compose": ("compose_logger",),
    "loggers.backend": ("Backend",),
    "core.base": ("VALID_LOG_VALS", "VALID_LOG_VALS_TYPE", "BaseLogger", "DataScope", "LazyLogger"),
    "core.clips": ("Audio", "Video"),
    "core.errors": ("ConfigError", "LoggingError", "LoggingWarning"),
    "core.media": ("Histogram", "Image", "Text"),
    "core.record": ("Record",),
    "core.table": ("Table",),
    "loggers.store": ("Store",),
    "loggers.console": ("ConsoleLogger",),
    "loggers.csv": ("CsvLogger",),
    "loggers.file": ("FileLogger",),
    "loggers.jsonl": ("JsonlLogger",),
    "loggers.mlflow": ("MlflowLogger",),
    "loggers.pandas": ("PandasLogger",),
    "loggers.tensorboard": ("TensorboardLogger",),
    "loggers.wandb": ("WandbLogger",),
    "manager.manager": ("LoggerManager",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

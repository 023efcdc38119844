"""d3rlpy's logging interface. It needs neither d3rlpy nor a manager."""

from composable_logs.adapters.combine import (
    CombineAdapter,
    CombineAdapterFactory,
    NoopAdapter,
    NoopAdapterFactory,
)
from composable_logs.adapters.file import FileAdapter, FileAdapterFactory
from composable_logs.adapters.logger import LOG, D3RLPyLogger, set_log_context
from composable_logs.adapters.protocols import LoggerAdapter, LoggerAdapterFactory
from composable_logs.adapters.tensorboard import TensorboardAdapter, TensorboardAdapterFactory

__all__ = [
    "LOG",
    "CombineAdapter",
    "CombineAdapterFactory",
    "D3RLPyLogger",
    "FileAdapter",
    "FileAdapterFactory",
    "LoggerAdapter",
    "LoggerAdapterFactory",
    "NoopAdapter",
    "NoopAdapterFactory",
    "TensorboardAdapter",
    "TensorboardAdapterFactory",
    "set_log_context",
]

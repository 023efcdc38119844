"""For testing code that logs, and for testing a backend. Importing it does not need pytest."""

from composable_logs.testing.contract import StoreContract
from composable_logs.testing.memory import MemoryLogger

__all__ = ["MemoryLogger", "StoreContract"]

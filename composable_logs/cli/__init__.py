"""The `composable-logs` command."""

from composable_logs.cli.app import main

__all__ = ["main"]

"""The `composable-logs` command."""

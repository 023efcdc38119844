"""The configs that Hydra finds as `pkg://composable_logs.conf`."""

"""A run on disk: its name, its claim, `run.json` and its ranks."""

"""One launch of a run: its phases, its checkpoints, `run.json` and its end."""

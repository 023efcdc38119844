"""Fan-out, routes, checkpoints and the choice of restore state."""

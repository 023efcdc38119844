"""Going back to a checkpoint: choosing it, rewinding the journal, and importing one."""

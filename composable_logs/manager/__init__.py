"""`LoggerManager`: the public calls, and how it comes by its children and its run."""

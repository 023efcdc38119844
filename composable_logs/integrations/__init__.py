"""One module a trainer. Each imports its trainer, so none is imported here."""

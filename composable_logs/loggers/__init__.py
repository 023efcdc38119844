"""One module a backend. None of them knows the manager."""

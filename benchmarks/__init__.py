"""Our speed beside that of peers. `make bench` runs it all."""

"""File formats, each with one writer and one reader, shared by backends and adapters."""

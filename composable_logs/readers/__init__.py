"""One reader for each format that a backend writes. None of them changes a file."""

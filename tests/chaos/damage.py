"""What a crash of the machine, or a person, does to a run's files."""

import os
import shutil
from contextlib import suppress


def lose_unsynced_ends(run, synced, rng):
    """Cut or zero what lies past the last sync. `synced` has that size by inode."""
    for path in sorted(path for path in run.rglob("*") if path.is_file()):
        found = path.stat()
        safe = min(synced.get(found.st_ino, 0), found.st_size)
        if safe < found.st_size and rng.random() < 0.7:
            os.truncate(path, rng.randint(safe, found.st_size))
            if rng.random() < 0.5:
                os.truncate(path, found.st_size)


def delete_backend(run, name):
    with suppress(OSError):  # its writer may be adding a file
        shutil.rmtree(run / name)
